"""Where each setting came from, as config.toml and the run's notes say it."""

import copy
import shutil
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import es_engine as es
from es_engine.experiments.tuning.config import study_config
from es_engine.storage.config_text import commented_toml_text
from es_engine.storage.toml_files import read_toml
from es_engine.training.config.files import toml_text
from es_engine.training.config.parse import read_request
from es_engine.training.config.resolve import resolve_new, stored_layer
from es_engine.training.preparation import prepare

SMALL = {"population": 4, "eval_episodes": 1, "out": "run", "quiet": True}


def resolved(target=None, **keywords):
    return resolve_new(read_request(target, keywords))


def file_with(text):
    Path("a.toml").write_text(text)
    return "a.toml"


def complete_file(env, **keywords):
    return file_with(toml_text(resolved(env, **keywords).settings.tree()))


def comments(folder="run"):
    """The comment beside each value of a config.toml, by dotted key."""
    found = {}
    prefix = ""
    for line in Path(folder, "config.toml").read_text().splitlines()[1:]:
        if line.startswith("["):
            prefix = line.strip("[]") + "."
        elif line:
            found[prefix + line.partition(" = ")[0]] = line.partition("  # ")[2]
    return found


def test_config_toml_says_where_each_value_came_from():
    run = es.train(file_with("seed = 3"), generations=1, **SMALL)
    found = comments()
    assert found["seed"] == "file"
    assert found["optimizer.population"] == "flag"
    assert found["algorithm"] == found["optimizer.sigma"] == "preset"
    assert found["filter.clip"] == "default"
    assert found["policy"] == "default: for ars"
    assert found["physics"] == "default: chosen by auto"
    assert found["optimizer.top"] == "preset: scaled with population, from 8 for a population of 32"
    assert found["generations"] == "flag: replaces timesteps = 180000 (preset)"

    text = Path("run/config.toml").read_text()
    assert text.startswith("format_version =")
    assert tomllib.loads(text) == tomllib.loads(toml_text(run.settings))


def test_origins_survive_a_resume_and_a_new_value_gets_its_own():
    es.train(file_with("seed = 3"), generations=1, **SMALL)
    before = comments()
    es.train("run", generations=2, eval_every=1, quiet=True)
    assert comments() == before | {"generations": "flag", "eval_every": "flag"}
    es.train(out="run", quiet=True)
    assert comments() == before | {"generations": "flag", "eval_every": "flag"}


def test_a_stop_that_the_run_has_passed_is_noted_and_the_stored_one_keeps_its_origin():
    es.train(file_with("generations = 3"), **SMALL)
    before = comments()
    assert prepare(read_request("run", {"generations": 2})).notes == [
        "generations = 2: the run has come that far already, so it ends now, with generations = 3"
    ]
    es.train("run", generations=2, quiet=True)
    assert comments() == before


def test_an_unfinished_run_that_has_passed_its_new_stop_says_why_it_has_another():
    class StopAtThree(es.Callback):
        def on_generation(self, run):
            if run.generation == 3:
                run.stop()

    es.train(generations=9, callbacks=[StopAtThree()], **SMALL)
    es.train("run", generations=2, quiet=True)
    assert read_toml(Path("run/config.toml"))["generations"] == 3
    assert comments()["generations"].startswith("default: where the run ended")


def test_the_summary_of_a_run_that_has_passed_its_new_stops_shows_the_one_that_it_stores(capsys):
    es.train(timesteps=10**9, callbacks=[lambda run: run.generation == 3 and run.stop()], **SMALL)
    es.train("run", generations=2, timesteps=10**8)
    lines = capsys.readouterr().out.splitlines()
    assert "until      3 generations" in lines
    (note,) = [line for line in lines if line.startswith("note")]
    assert "generations = 2 or timesteps = 100000000: " in note
    assert note.endswith("with generations = 3")


def test_the_summary_leaves_out_an_option_of_a_users_optimizer_that_is_no_number(capsys):
    class Automatic(es.SNES):
        def __init__(self, x0, *, learning_rate="auto", **options):
            super().__init__(x0, **options)

    es.train("CartPole-v1", algorithm=Automatic, population=4, generations=1, out="run")
    assert "Automatic, population 4, " in capsys.readouterr().out


def test_no_compile_says_that_it_replaces_compile():
    resolved = resolve_new(read_request("CartPole-v1", {"compile": True, "no_compile": True}))
    assert resolved.notes() == ["compile = False: no_compile replaces compile = true"]


def test_a_run_of_the_release_has_no_origins(repository):
    shutil.copytree(repository / "tests/released/files/runs/openai", "run")
    prepared = prepare(read_request("run", {"generations": 99}))
    origins = prepared.origin_texts()
    assert origins.pop("generations") == "flag"
    for added in ("physics", "filter.robust", "info", "whitening", "overlap"):
        assert origins.pop(added) == "default: as in the release that wrote the file"
    assert set(origins.values()) == {"checkpoint"}


def test_a_setting_that_is_newer_than_the_checkpoint_has_its_default():
    origins = stored_layer({"settings": {"env": "CartPole-v1", "rollout": {"episodes": 2}}}).origins
    assert (str(origins["rollout.episodes"]), str(origins["rollout.combine"])) == ("checkpoint", "default")


def test_a_warm_start_is_an_origin_and_leaves_the_request_alone(repository):
    request = read_request(None, {"warm_start": repository / "tests/released/files/runs/openai"})
    before = copy.deepcopy(request)
    found = resolve_new(request)
    assert str(found.origins["policy"]) == str(found.origins["env"]) == "default: from the warm start"
    assert len(found.folders) > len(request.folders)
    assert request == before


@pytest.mark.parametrize(
    ("env", "keywords", "key", "origin"),
    [
        ("Hopper-v5", {"policy": "mlp:4"}, "algorithm", "default: the preset's snes was chosen for the policy linear"),
        ("Swimmer-v5", {"learning_rate": 1}, "algorithm", "default: the preset's cma has no option learning_rate"),
        ("Hopper-v5", {"eval_every": 0}, "eval_every", "flag: drops target_return = 3220 (preset)"),
        (
            "Hopper-v5",
            {"algorithm": "ppo"},
            "algorithm",
            "flag: a gradient learner does without rollout.reward_shift = 1 (preset)",
        ),
        ("CartPole-v1", {"policy": "cnn"}, "filter.enabled", "default: for a cnn policy"),
        ("ale_py:ALE/Pong-v5", {}, "wrappers", "default: for an Atari game"),
    ],
)
def test_a_rule_that_picks_a_default_is_an_origin_and_no_note(env, keywords, key, origin):
    found = resolved(env, **keywords)
    assert str(found.origins[key]) == origin
    assert found.notes() == []


def test_a_stop_that_replaces_the_files_is_printed_and_stored(capsys):
    es.train(file_with("timesteps = 100"), generations=1, **SMALL | {"quiet": False})
    assert "generations = 1: replaces timesteps = 100 (file)" in capsys.readouterr().out
    assert "replaces timesteps = 100 (file)" in comments()["generations"]


def test_a_stop_that_replaces_a_stored_one_is_noted_once():
    es.train(timesteps=10, **SMALL)
    for target in ("run", None):
        prepared = prepare(read_request(target, {"generations": 5, "out": "run"}))
        assert prepared.notes == ["generations = 5: replaces timesteps = 10 (flag)"]


@pytest.mark.parametrize("target", ["run", "Pendulum-v1"])
def test_a_resume_says_which_stops_of_the_preset_it_replaces(target):
    es.train("Pendulum-v1", callbacks=[es.Run.stop], **SMALL)
    prepared = prepare(read_request(target, {"timesteps": 35_000_000, "out": "run"}))
    assert prepared.notes == []
    assert str(prepared.origins["timesteps"]) == "flag: replaces target_return = -155.0 (preset)"


def test_only_the_stop_that_was_edited_in_config_toml_comes_from_the_file():
    es.train("Pendulum-v1", callbacks=[es.Run.stop], **SMALL)
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("timesteps = 35000000", "timesteps = 70000000"))
    es.train("run", callbacks=[es.Run.stop], quiet=True)
    assert (comments()["timesteps"], comments()["target_return"]) == ("file", "preset")


def test_scaling_the_files_top_is_noted():
    file = file_with("population = 16\n[optimizer]\ntop = 4")
    assert resolved(file, population=32).notes() == [
        "optimizer.top = 8: scaled with population, from 4 for a population of 16"
    ]
    assert resolved(file, population=32, optimizer={"top": 3}).notes() == []


def test_dropping_a_complete_files_options_is_noted():
    (note,) = resolved(complete_file("CartPole-v1"), algorithm="cma").notes()
    assert note.startswith("algorithm = 'cma': drops the file's options")
    assert "top" in note


def test_reopening_a_complete_files_physics_is_noted():
    file = complete_file("Hopper-v5", physics="simd")
    assert resolved(file, seed=1).notes() == []
    assert prepare(read_request(file, {"no_compile": True})).notes == [
        "physics = 'mujoco': the file's simd is read as auto, because flags change the run"
    ]


def test_a_preset_beside_a_complete_file_is_noted():
    assert resolved(complete_file("Hopper-v5"), preset="wide").notes() == [
        "preset = 'wide': has no effect, because the file holds every setting"
    ]


def test_set_against_a_flag_is_noted():
    assert resolved(seed="1", set={"seed": 2}).notes() == ["seed = 2: --set replaces '1', which another flag gave"]
    assert resolved(seed="2", set={"seed": 2}).notes() == []


def test_a_study_says_what_its_trials_leave_out():
    request = read_request("CartPole-v1", {"algorithm": "ars", "sigma": 0.5, "target_return": 9})
    config = study_config(request, {"algorithm": ["ars", "cma"]}, {})
    assert [note.partition(":")[0] for note in config.notes] == ["target_return = 9"]
    (run,) = config.runs(1, {"algorithm": "cma"}, range(1))
    assert str(resolve_new(run).origins["algorithm"]) == "study: drops the options for ars: sigma"


quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
layers = st.fixed_dictionaries(
    {},
    optional={
        "env": st.sampled_from(["CartPole-v1", "Hopper-v5", "Pendulum-v1"]),
        "algorithm": st.sampled_from(["ars", "openai", "cma"]),
        "policy": st.sampled_from(["linear", "mlp:4"]),
        "optimizer.population": st.sampled_from([8, 16, 64]),
        "optimizer.top": st.integers(1, 4),
        "generations": st.integers(1, 9),
        "timesteps": st.integers(1, 9),
        "target_return": st.integers(1, 9),
        "eval_every": st.integers(0, 2),
        "physics": st.sampled_from(["simd", "mujoco"]),
    },
)


@quick
@given(file=layers, flags=layers, complete=st.booleans())
def test_every_value_that_the_user_wrote_is_kept_or_named_in_a_note(file, flags, complete):
    text = toml_text(file)
    if not complete:
        text = text.partition("\n")[2]
    try:
        found = resolved(file_with(text), set=flags)
    except es.UsageError:
        return
    flat = found.settings.flat()
    notes = " ".join(found.notes())
    assert found.origins.keys() == flat.keys()
    for key, value in (file | flags).items():
        if flat.get(key) == value and found.origins[key].is_users:
            assert found.origins[key].source == ("flag" if key in flags else "file")
        else:
            assert key not in flags
            assert key.removeprefix("optimizer.") in notes


leaves = st.none() | st.booleans() | st.integers(-9, 9) | st.floats(allow_nan=False) | st.text(max_size=9)
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner))


@quick
@given(name=st.text(), value=values, comment=st.text() | st.just("path\nseed = 2\r\x7f\udc80"))
def test_a_comment_never_changes_what_the_file_holds(name, value, comment):
    text = commented_toml_text({"seed": 1, "env_args": {name: value}}, {"seed": comment, f"env_args.{name}": comment})
    Path("a.toml").write_text(text, encoding="utf-8")
    assert read_toml(Path("a.toml")) == {"format_version": 1, "seed": 1, "env_args": {name: value}}
