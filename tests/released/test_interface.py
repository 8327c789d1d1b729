"""The names, arguments, flags and settings of release 0.1.0 stay. New ones may join them."""

import functools
import importlib
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import released_cases as cases
from released_cases import FILES, assert_holds, recorded
from released_user import Drift, bowl

import es_engine as es
from es_engine import optimizers

NAMES = recorded("names")
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("ddpg", "apex-ddpg", "cem-rl")]


def lacking(thing, names):
    return [name for name in names.split() if not hasattr(thing, name)]


@pytest.mark.parametrize("path", NAMES)
def test_a_name_is_there_and_takes_its_arguments(path):
    module_name, dotted = path.split(":")
    module = importlib.import_module(module_name)
    parts = dotted.split(".")
    assert parts[0] in module.__all__
    thing = functools.reduce(getattr, parts, module)
    released = NAMES[path]
    if released is None:
        return
    found = cases.signature(thing)
    count = len(released["positional"])
    assert found["positional"][:count] == released["positional"]
    assert_holds(found["keywords"], released["keywords"])
    assert set(released["stars"]) <= set(found["stars"])
    required = [each for each in found["positional"][count:] if each.endswith(" required")]
    required += [name for name in found["keywords"].keys() - released["keywords"].keys() if is_required(found, name)]
    assert required == []


def is_required(signature, name):
    return signature["keywords"][name] == "required"


def test_both_paths_give_the_same_object():
    for name in ["ARS", "CMAES", "PGPE", "SNES", "OpenAIES", "Optimizer", "SepCMAES", "load_optimizer"]:
        assert getattr(es, name) is getattr(optimizers, name)


def test_errors_are_caught_as_before():
    with pytest.raises(es.UsageError) as caught:
        es.train("Pendulum-v1", algorithm="no-such", quiet=True)
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, es.EngineError)
    assert os.listdir() == []


@pytest.mark.parametrize("program", cases.COMMANDS)
def test_a_command_has_its_flags(cli, program):
    found = cases.flags(cli(program, "--help").stdout)
    assert_holds(found, recorded("flags")[program])


def test_the_presets_are_listed(cli):
    lines = cli("es-train", "--list-presets").stdout.splitlines()
    assert set(recorded("naming")["presets"]) <= set(lines)


@pytest.mark.parametrize("algorithm", [*cases.STRATEGIES, "ppo", "td3", *SLOW])
def test_every_setting_has_its_default(algorithm):
    released = recorded("defaults")[algorithm]
    del released["format_version"]
    del released["filter"]["cutoff"]  # It silenced inputs in small units. Stored runs keep it.
    assert_holds(cases.default_config(algorithm), released)


@pytest.mark.parametrize("algorithm", cases.STRATEGIES)
def test_an_optimizer_has_its_options_and_attributes(algorithm):
    released = recorded("options")[algorithm]
    cls = optimizers.optimizer_class(algorithm)
    assert algorithm in optimizers.ALGORITHMS
    assert cls is getattr(optimizers, released["class"])
    assert set(released["names"]) <= set(optimizers.option_names(cls))
    assert_holds(cls(cases.X0).options, released["defaults"], 1e-12)
    optimizer = cls(cases.X0, **released["defaults"])
    assert lacking(optimizer, "centre dimension best_fitness generation evaluations population sigma seed") == []
    assert optimizer.best is None
    assert optimizer.stop() == []
    assert np.asarray(optimizer.ask()).shape == (optimizer.population, 3)


@pytest.mark.parametrize("name", cases.NAMED_BY_KEYWORDS)
def test_the_same_call_names_the_same_folder(name):
    assert cases.default_folder(name) == recorded("naming")["keywords"][name]


def test_the_same_command_names_the_same_folder(cli):
    cli("es-train", *cases.NAMED_BY_FLAGS.split())
    assert list(Path("runs").iterdir()) == [Path(recorded("naming")["flags"])]


def test_a_run_has_its_attributes():
    run = es.train(**cases.ES, generations=2, out="run", quiet=True)
    assert isinstance(run, es.Run)
    assert run.generation == 2
    assert run.finished is True
    assert isinstance(run.reason, str)
    assert run.folder.resolve() == Path(run).resolve() == Path("run").resolve()
    assert run.settings["optimizer"]["population"] == 6
    assert run.metrics == es.load_metrics(run)
    assert dict(run.latest) == run.metrics[-1]
    assert set(cases.TIMINGS) <= set(run.latest)
    assert isinstance(run.policy, es.Policy)
    assert isinstance(run.centre, es.Policy)
    assert len(run.closing.returns) == 2
    assert run.closing.mean == run.eval_return == pytest.approx(np.mean(run.closing.returns))
    assert run.closing.std == pytest.approx(np.std(run.closing.returns))
    assert run.closing.failed == 0
    assert {"config.toml", "metrics.jsonl", "checkpoint.h5", "checkpoint.previous.h5", "policy.h5"} <= set(
        os.listdir(run)
    )


def test_callbacks_are_called_in_their_order():
    calls = []

    class Listener(es.Callback):
        def on_start(self, run):
            calls.append("start")

        def on_generation(self, run):
            calls.append(f"generation {run.generation}")

        def on_evaluation(self, run):
            calls.append(f"evaluation {run.generation}")

        def on_checkpoint(self, run):
            calls.append(f"checkpoint {run.generation}")

        def on_end(self, run):
            calls.append("end")

    es.train(**cases.ES, generations=2, quiet=True, callbacks=[Listener()])
    expected = ["start", "generation 1", "checkpoint 1", "generation 2", "evaluation 2", "checkpoint 2", "end"]
    assert list(dict.fromkeys(calls)) == expected


def test_evaluate_gives_its_keys_and_figures():
    result = es.evaluate(FILES / "runs/openai", episodes=2, seed=5)
    assert_holds(result, recorded("others")["evaluation"], 1e-5)


def test_minimize_gives_keys_that_are_attributes():
    result = es.minimize(bowl, cases.X0, max_generations=5)
    released = recorded("others")["minimize"]
    assert isinstance(result, dict)
    assert_holds(cases.plain(result), released, 1e-9)
    assert all(getattr(result, key) is result[key] for key in released)


def test_a_team_acts_for_its_agents():
    team = es.load_policy(FILES / "runs/team")
    observations = {"speaker_0": np.ones(3, np.float32), "listener_0": np.ones(11, np.float32)}
    team.reset()
    actions = team.act(observations)
    assert list(team) == ["voice", "legs"]
    assert actions.keys() == observations.keys()
    np.testing.assert_array_equal(actions["listener_0"], team["legs"].act(observations["listener_0"]))


def test_an_export_has_its_attributes():
    result = es.export(FILES / "runs/lstm", "exported.py")
    assert result.path.resolve() == Path("exported.py").resolve()
    assert result.difference < 1e-3
    assert result.observations > 0
    assert "exported.py" in str(result)


def test_a_study_has_its_attributes():
    shutil.copytree(FILES / "study", "study")
    study = es.tune("study", quiet=True)
    assert study.folder.resolve() == Path("study").resolve()
    assert_holds(cases.study_facts(study), recorded("others")["study"], 1e-9)


def test_a_sampler_has_its_attributes():
    with es.Sampler(Drift, "linear", steps=10) as sampler:
        assert lacking(sampler, "is_master deviation postprocess policy") == []
        batch = sampler.sample()
        samples = sampler.filter_samples()
        metrics = sampler.metrics()
    assert samples.count == len(batch) == 10
    assert samples.mean.shape == samples.std.shape == (2,)
    assert {"episodes", "timesteps", "length_mean", "failed_episodes", "returns", "lengths"} <= set(metrics)
    assert {"return_mean", "return_max", "return_min", "return_std"} <= set(metrics)
    assert [len(unroll) for unroll in batch.unrolls()] == [5, 5]
    assert len(es.Batch.concatenate([batch[:2], batch[[7]]])) == 3


@pytest.mark.parametrize(("name", "make"), [("sampled", cases.sampled_batch), ("recorded", cases.recorded_batch)])
def test_a_new_batch_has_its_columns(name, make):
    assert_holds(cases.batch_facts(make()), recorded("others")[name], 1e-4)


def test_the_old_gym_wrapper_keeps_its_name():
    class Old:
        observation_space = Drift().observation_space
        action_space = Drift().action_space

        def reset(self):
            return np.zeros(2, np.float32)

        def step(self, action):
            return np.zeros(2, np.float32), 1.0, True, {}

        def close(self):
            pass

    run = es.train(Old, wrappers=["es_engine:from_gym"], policy="linear", population=4, generations=1, quiet=True)
    assert run.eval_return == 1.0
