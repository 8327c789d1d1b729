"""Reading settings from files and keywords, and the messages for mistakes."""

import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import es_engine as es
from es_engine.assignments import assignment
from es_engine.optimizers import ALGORITHMS
from es_engine.quantities import count, duration
from es_engine.storage.toml_files import read_toml
from es_engine.training.config.files import toml_text
from es_engine.training.config.parse import read_request
from es_engine.training.config.resolve import resolve_new
from es_engine.training.config.schema import TYPES
from es_engine.training.preparation import prepare
from es_engine.training.presets import list_presets, preset_table

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
leaves = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text(max_size=9)
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner))


def resolved(target=None, **keywords):
    return resolve_new(read_request(target, keywords)).settings


def test_flags_win_over_the_file_which_wins_over_the_preset():
    Path("a.toml").write_text('env = "Hopper-v5"\nseed = 3\nsigma = 0.5\ngenerations = 7\n')
    found = resolved("a.toml", seed=4)
    assert (found.seed, found.optimizer["sigma"], found.rollout.reward_shift > 0) == (4, 0.5, True)
    assert (found.generations, found.timesteps) == (7, None)
    assert resolved("a.toml", target_return=5).generations is None


def test_a_policy_that_the_preset_was_not_made_for_gets_the_general_algorithm():
    found = resolved("Hopper-v5", policy="MLP: 64, 64")
    assert (found.algorithm, found.policy, found.rollout.reward_shift > 0) == ("openai", "mlp:64,64", True)


@pytest.mark.parametrize("population", [16, 16.0, "1.6e1"])
def test_ars_keeps_its_fraction_of_directions_in_another_population(population):
    assert resolved("HalfCheetah-v5", preset="ars-paper", population=population).optimizer["top"] == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_works_as_editors_save_it(encoding, newline):
    text = '# café\nAlgorithm = "Sep-CMA"\ntimesteps = 5e4\ncheckpoint-every = 00:02:00\n[Actions]\nsquash = "Tanh"\n'
    Path("a.toml").write_bytes(text.replace("\n", newline).encode(encoding))
    found = resolved("a.toml")
    assert (found.algorithm, found.timesteps, found.checkpoint_every) == ("sep-cma", 50_000, 120)
    assert found.actions.squash == "tanh"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"env": "Hoper-v5"}, "unknown environment 'Hoper-v5'; did you mean 'Hopper-v5'"),
        ({"env": "CartPole-v7"}, "did you mean 'CartPole-v1'"),
        ({"env": "missing.toml"}, "missing.toml"),
        ({"env": "Pendulum-v1", "env_args": {"gg": 1}}, "did you mean 'g'"),
        ({"env": "Pendulum-v1", "env_args": {"g": "abc"}}, "cannot run with {'g': 'abc'}"),
        ({"env": "Hopper-v5", "env_args": {"healthy_z_range": 1}}, "cannot run with"),
        ({"rollout": {"behaviour": "nowhere:describe"}}, "unknown module 'nowhere'"),
        ({"env": "mpe2.simple_sprad_v3:parallel_env"}, "did you mean 'mpe2.simple_spread_v"),
        ({"algorithm": "opnai"}, "did you mean 'openai'"),
        ({"policy": "mpl:4"}, "did you mean 'mlp'"),
        ({"policy": "mlp:0"}, "positive widths"),
        ({"policy": "mlp:99999,99999"}, "the limit is"),
        ({"preset": "wid"}, "did you mean 'wide'"),
        ({"sigm": 1}, "did you mean 'sigma'"),
        ({"reward_shift": 1}, "did you mean 'rollout.reward_shift'"),
        ({"set": {"optimiser.sigma": 1}}, "did you mean 'optimizer.sigma'"),
        ({"optimizer": {"sigmaa": 1}}, "did you mean 'sigma'"),
        ({"actions": {"squash": "tan"}}, "did you mean 'tanh'"),
        ({"optimizer": {"timesteps": 9}}, r"did you mean 'timesteps'\? In a file, it goes above \[optimizer\]"),
        ({"rollout": {"seed": 1}}, "did you mean 'seed'"),
        ({"actions": {"max_steps": 1}}, "did you mean 'rollout.max_steps'"),
        ({"optimizer": {"popsize": 8}}, "did you mean 'population'"),
        ({"target_return": float("inf")}, r"from -1e\+300 to 1e\+300, got inf"),
        ({"algorithm": "openai", "population": 7}, "use 6 or 8"),
        ({"population": 10**12}, "population"),
        ({"sigma": -1}, "sigma"),
        ({"sigma": float("nan")}, "sigma"),
        ({"generations": 0}, r"generations must be a whole number from 1 to 1e\+18, got 0"),
        ({"timesteps": 1.5}, r"timesteps must be a whole number from 1 to 1e\+18, got 1.5"),
        ({"seed": True}, "seed is not a switch"),
        ({"target_return": 5, "eval_every": 0}, "turn evaluation on"),
        ({"max_time": "soon"}, "max_time must be a duration"),
        ({"rollout": 3}, "rollout must be a table"),
        ({"rollout": {"reward_clip": [1, 0]}}, "low below high"),
        ({"algorithm": "cma", "rollout": {"min_steps": 9}}, "can grow"),
        ({"env_args": {"thing": object()}}, "a function of your own"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(keywords, message, tmp_path):
    with pytest.raises(es.UsageError, match=message):
        es.train(**keywords)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = = 1", "line 1"),
        ("seed = 1\nenv = Hopper-v5", "line 2.*in 'env = Hopper-v5'.*quotes"),
        ("#" * 1_000_001, "larger than"),
        ("seed = " + "[" * 5000 + "]" * 5000, "nested"),
        ("format_version = 99", "format version 99"),
        ("sigma = 1\n[optimizer]\nsigma = 2", "given twice"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused(text, message):
    Path("a.toml").write_text(text)
    with pytest.raises(es.UsageError, match=message):
        resolved("a.toml")


@quick
@given(st.sampled_from(sorted(TYPES.keys() - {"env", "algorithm"})), values)
def test_any_value_is_refused_or_survives_the_config_file(key, value):
    try:
        found = resolved(set={key: value})
    except es.UsageError:
        return
    Path("a.toml").write_text(toml_text(found.tree()), encoding="utf-8")
    assert resolved("a.toml") == found


@quick
@given(values)
def test_an_environments_argument_survives_the_config_file(value):
    Path("a.toml").write_text(toml_text({"env_args": {"x": value}}), encoding="utf-8")
    assert read_toml(Path("a.toml"))["env_args"] == {"x": value}


def test_values_as_people_type_them():
    assert [count(text) for text in ("5e7", "50M", "50,000,000", "50_000_000", "0.05g")] == [50_000_000] * 5
    times = ("90", "45s", "3h50m", "03:50:00", "1-12:00:00", "50:00", "1.5 hours", 2.5)
    assert [duration("t", text) for text in times] == [90, 45, 13_800, 13_800, 129_600, 3000, 5400, 2.5]
    typed = ("1", "1e-3", "true", "False", "None", "(0.2, 1)", "./a b.xml", "mlp:4,4", "'7'")
    meant = [1, 1e-3, True, False, None, (0.2, 1), "./a b.xml", "mlp:4,4", "7"]
    assert [assignment("--set", f"key={text}")[1] for text in typed] == meant


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("compile", "No", False),
        ("compile", "yes", True),
        ("compile", 0.0, False),
        ("seed", 1.0, 1),
        ("seed", "1_0.0", 10),
        ("seed", "9223372036854775807", 2**63 - 1),
        ("eval_every", " AUTO", "auto"),
        ("filter.clip", "inf", float("inf")),
        ("rollout.reward_shift", "0.5", 0.5),
        ("rollout.reward_shift", 1, 1.0),
        ("rollout.reward_clip", 2, (-2.0, 2.0)),
        ("rollout.reward_clip", ["-1", "inf"], (-1.0, float("inf"))),
        ("wrappers", "ClipAction", ({"name": "ClipAction"},)),
    ],
)
def test_a_value_may_be_written_in_other_ways(key, written, meant):
    assert repr(resolved(set={key: written}).flat()[key]) == repr(meant)


def test_the_folder_of_a_minimize_search_is_named_as_one():
    es.minimize(lambda x: x @ x, [1.0, 2.0], max_generations=1, out="search")
    with pytest.raises(es.UsageError, match=r"search holds a search of es\.minimize"):
        es.train("search")


@pytest.mark.parametrize(("name", "environments"), [(name, covered) for name, _, covered in list_presets()])
def test_every_preset_makes_a_trainer(name, environments):
    for listed in environments:
        env = "Pendulum-v1" if listed == "any other environment" else listed
        least_width = 2
        if name == "wide":
            least_width = 64 if env == "Pusher-v5" else 64 * 16  # Pusher has no lanes
        table = preset_table(name, env)
        for algorithm in [None, *table.get("with", {})]:
            request = read_request(env, {"preset": name, "algorithm": algorithm, "compile": False})
            width = prepare(replace(request, preset_table=table)).trainer.width
            assert width >= (1 if algorithm == "dqn" else least_width)


def test_every_algorithm_fits_every_default_preset():
    (default,) = [info for info in list_presets() if info.name == "default"]
    for env in default.environments:
        for algorithm in ALGORITHMS:
            assert resolved(env, algorithm=algorithm).algorithm == algorithm


def test_the_manual_lists_every_setting(repository):
    manual = (repository / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [key for key in TYPES if f"`{key}`" not in manual] == []
    example = manual.split("```toml")[1].split("```")[0]
    Path("a.toml").write_text(example)
    assert resolved("a.toml").env == tomllib.loads(example)["env"]


def test_a_target_that_looks_like_a_module_or_a_run_is_taken_for_one():
    Path("envs.py").touch()
    Path("runs/hopper").mkdir(parents=True)
    Path("runs/hopper/config.toml").touch()
    for target, message in {"envs": "envs:make", "runs/hoper": "did you mean 'runs/hopper'"}.items():
        with pytest.raises(es.UsageError, match=message):
            resolved(target)
