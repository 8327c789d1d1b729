"""`es.tune` and `es-tune`, mostly on the environments of dials.py."""

import functools
import re
import tomllib
from pathlib import Path

import pytest

import es_engine as es
from es_engine.experiments.scores import final_score
from es_engine.experiments.tuning.config import study_config
from es_engine.experiments.tuning.space import extremes
from es_engine.optimizers import ALGORITHMS
from es_engine.training.config.parse import read_request
from es_engine.training.preparation import prepare

SMALL = {"algorithm": "ars", "population": 4, "generations": 4, "eval_every": 1, "eval_episodes": 1}
DIAL = {"env_args.dial": {"low": -5.0, "high": 5.0}, "env_args.good_episodes": [0, 1, 2]}
FLAGS = [f"--{key.replace('_', '-')}={value}" for key, value in SMALL.items()]


@pytest.fixture
def tune(dials):
    return functools.partial(es.tune, f"{dials}:Dial", **SMALL, space=DIAL, seeds=1, out="study", quiet=True)


@pytest.fixture
def command(dials):
    Path("space.toml").write_text("[env_args]\ndial = {low = -5.0, high = 5.0}\ngood_episodes = [0, 1, 2]\n")
    return [f"{dials}:Dial", *FLAGS, "--space", "space.toml", "--out", "study"]


def test_a_study_finds_the_best_prunes_the_rest_and_leaves_settings_to_train_with(tune, capsys):
    study = tune(trials=12, seeds=2, finalists=1, seed=5, target_return=-100, quiet=False)
    assert study.finished
    assert study.trials[0] == {"trial": 0, "state": "finished", "score": -3.0, "final": None}
    for trial in study.trials[1:]:
        assert trial["score"] == pytest.approx(-abs(trial["env_args.dial"] - 3))
        seeds = [11 + 2 * trial["trial"], 12 + 2 * trial["trial"]]
        lengths = [len(es.load_metrics(f"study/trials/{trial['trial']:03}/seed{seed}")) for seed in seeds]
        if trial["state"] == "finished":
            assert lengths == [4, 4]
        else:
            assert lengths in ([1, 1], [2, 2])
    assert 3 <= sum(trial["state"] == "pruned" for trial in study.trials) <= 10
    assert study.score == pytest.approx(max(trial["score"] for trial in study.trials))
    assert study.score > -1
    assert Path("study/study.png").read_bytes().startswith(b"\x89PNG")
    output = capsys.readouterr().out
    assert "es-train study/best.toml --seed 35" in output
    assert re.search(r"^note .*target_return", output, re.MULTILINE)

    run = es.train("study/best.toml", seed=7, quiet=True)
    assert run.settings["env_args"] == {name: study.best[f"env_args.{name}"] for name in ("dial", "good_episodes")}
    assert run.settings["target_return"] == -100
    assert run.eval_return == pytest.approx(study.score)


def test_the_final_decides_on_new_seeds_and_the_next_trial_replaces_one_that_fails_there(dials, monkeypatch):
    space = {"env_args.dial": {"low": 1.0, "high": 5.0}}
    keywords = {"space": space, "trials": 4, "seeds": 1, "prune": False, "out": "study", "quiet": True}
    study = es.tune(f"{dials}:ReversedInFinal", **SMALL | {"generations": 1}, **keywords)
    _, low, middle, high = sorted(trial.get("env_args.dial", 0) for trial in study.trials)
    assert study.best == {"env_args.dial": high}

    monkeypatch.setenv("BAD_DIAL", str(high))
    study = es.tune("study", finalists=2, quiet=True)
    outcomes = {trial.get("env_args.dial"): (trial["state"], trial["final"]) for trial in study.trials}
    assert outcomes[high] == ("failed", None)
    assert outcomes[None] == ("finished", None)  # the baseline
    assert outcomes[middle] == ("finished", pytest.approx(-middle))
    assert outcomes[low] == ("finished", pytest.approx(-low))
    assert study.score == pytest.approx(-low)
    assert tomllib.loads(Path("study/best.toml").read_text())["env_args"]["dial"] == low
    assert es.tune("study", quiet=True) == study


@pytest.mark.parametrize(
    ("fault", "good_episodes"), [("raise", 0), ("exit", 0), ("nan", 0), ("raise", 96), ("nan", 96)]
)
def test_a_trial_that_raises_or_diverges_is_the_worst_however_well_it_began(tune, fault, good_episodes):
    """Twenty generations are a hundred episodes, so 96 good ones spoil only the last evaluation."""
    space = {"env_args": {"fault": fault, "good_episodes": good_episodes}}
    study = tune(space=space, trials=3, generations=20, prune=False)
    assert [(trial["state"], trial["score"]) for trial in study.trials] == [
        ("finished", -3),
        ("failed", None),
        ("failed", None),
    ]
    assert tomllib.loads(Path("study/best.toml").read_text())["env_args"] == {}
    messages = {"raise": "the dial broke", "exit": "SystemExit", "nan": "failed"}
    assert messages[fault] in Path("study/trials/002/error.txt").read_text()


@pytest.mark.slow
def test_a_trial_that_crashes_its_worker_fails_and_the_study_goes_on(tune):
    """The master trains some trials too, and those do not crash."""
    space = {"env_args": {"fault": ["crash in a child"], "dial": {"low": -5.0, "high": 5.0}}}
    study = tune(space=space, trials=6, workers=2, finalists=0, prune=False)
    assert study.finished
    assert {trial["state"] for trial in study.trials} == {"finished", "failed"}


def test_a_study_in_which_every_trial_fails_says_why_and_has_no_best(tune):
    with pytest.raises(es.EngineError, match=r"no trial finished.*ZeroDivisionError: the dial broke .*001/error"):
        tune(env_args={"fault": "raise"}, trials=2)
    assert not Path("study/best.toml").exists()


def test_a_budget_too_short_for_an_evaluation_still_gives_a_score(tune):
    assert tune(trials=1, eval_every=1000).score == -3


def test_options_are_searched_only_under_the_algorithms_that_have_them(tune):
    space = {"learning_rate": {"low": 0.01, "high": 1}, "algorithm": ["ars", "cma"], "wrappers": [[], ["ClipAction"]]}
    trials = tune(space=space, trials=7, finalists=0, prune=False).trials
    assert {trial["state"] for trial in trials} == {"finished"}
    assert {(trial["algorithm"], "optimizer.learning_rate" in trial) for trial in trials} == {
        ("ars", True),
        ("cma", False),
    }


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_ends_of_every_default_space_make_a_run(dials, algorithm):
    config = study_config(read_request(f"{dials}:Dial", {"algorithm": algorithm, "policy": "linear"}), None, {})
    for end in (0, -1):
        changes = {key: extremes(dimension)[end] for key, dimension in config.space.items()}
        (request,) = config.runs(1, changes, seeds=range(1))
        assert changes.items() <= prepare(request).settings.flat().items()


def test_an_algorithm_of_the_users_is_searched_around_its_own_step_sizes(dials):
    class Mine(es.ARS):
        pass

    study = es.tune(f"{dials}:Dial", **SMALL | {"algorithm": Mine}, sigma=0.5, trials=3, seeds=1, quiet=True)
    assert study.folder.parent == Path("studies")
    assert len({trial["optimizer.sigma"] for trial in study.trials if 0.05 <= trial["optimizer.sigma"] <= 5}) == 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"space": {"sigmaa": [1]}}, "did you mean 'optimizer.sigma'|did you mean 'sigma'"),
        ({"space": {"optimizer.topp": [1]}}, "did you mean 'top'"),
        ({"space": {"sigma": {"low": 1, "high": 0.1}}}, "low must not be above high"),
        ({"space": {"sigma": {"low": 0, "high": 1, "log": True}}}, "a low above 0"),
        ({"space": {"sigma": {"min": 0, "high": 1}}}, "optimizer.sigma: unknown field 'min'"),
        ({"space": {"sigma": {"low": "a", "high": 1}}}, "optimizer.sigma: low must be a number"),
        ({"space": {"sigma": {"low": 0.1, "high": 1, "step": 0.4}}}, "whole steps"),
        ({"space": {"sigma": []}}, "number of choices"),
        ({"space": {"network.activation": ["tanh", "rleu"]}}, "in the search space: .*'rleu'"),
        ({"space": {"seed": [1, 2]}}, "seed is the same for every trial"),
        ({"space": {}}, "at least one setting"),
        ({"space": "absent.toml"}, "absent.toml"),
        ({"trials": 0}, "trials must be a whole number"),
        ({"finalists": -1}, "finalists must be a whole number"),
        ({"seeds": "1e9"}, "seeds must be a whole number"),
        ({"eval_every": 0}, "turn evaluation on"),
        ({"population": 5}, "even"),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_written(tune, keywords, message):
    with pytest.raises(es.UsageError, match=message):
        tune(**keywords)
    assert not Path("study").exists()


def test_a_study_may_be_extended_but_not_changed(tune):
    first = tune(trials=2)
    for change in ({"sigma": 0.7}, {"seeds": 2}, {"generations": 8}, {"space": {"sigma": [1.0]}}):
        with pytest.raises(es.UsageError, match=f"other values of (optimizer.)?{next(iter(change))}"):
            tune(**change)
    assert es.tune("study", quiet=True) == first
    longer = es.tune("study", trials=4, quiet=True)
    assert longer.trials[:2] == first.trials
    assert len({trial.get("env_args.dial") for trial in longer.trials}) == 4


def test_a_stop_file_saves_the_study(tune):
    Path("study").mkdir()
    Path("study/STOP").touch()
    assert not tune(trials=2).finished
    assert tune(trials=2).finished


@pytest.mark.slow
def test_a_study_that_is_stopped_and_killed_ends_as_one_that_was_not(tune, command, cli):
    arguments = [*command, "--trials", 6, "--seeds", 2]
    stopped = cli("es-tune", *arguments, variables={"SIGNAL": "SIGTERM", "SIGNAL_AT": "60"}, status=75)
    assert "stopped by SIGTERM" in stopped.stdout
    cli("es-tune", *arguments, variables={"SIGNAL": "SIGKILL", "SIGNAL_AT": "45"}, status=-9)
    with open("study/journal.jsonl", "a") as journal:
        journal.write('{"op_code":5,"work')
    Path("study/journal.jsonl.lock").touch()
    assert es.tune("study", quiet=True).trials == tune(trials=6, seeds=2, out="whole").trials
    assert Path("study/best.toml").read_text() == Path("whole/best.toml").read_text()


@pytest.mark.parametrize(("flags", "mpi_ranks"), [([], 3), (["--workers", 3], None)], ids=["mpirun", "workers"])
@pytest.mark.slow
def test_every_rank_trains_at_once(command, cli, flags, mpi_ranks):
    done = cli("es-tune", *command, *flags, "--trials", 5, "--seeds", 2, "--env-arg", "barrier=3", ranks=mpi_ranks)
    assert done.stderr == ""
    assert done.stdout.count("The best is trial") == 1
    trials = es.tune("study", quiet=True).trials
    assert len(trials) == 5
    for trial in trials:
        assert trial["score"] == pytest.approx(-abs(trial.get("env_args.dial", 0) - 3))


@pytest.mark.slow
def test_thirty_trials_turn_poor_settings_into_better_ones_on_new_seeds():
    poor = {"preset": "none", "algorithm": "openai", "policy": "mlp:16", "sigma": 0.01, "learning_rate": 0.001}
    es.tune("Pendulum-v1", **poor, timesteps=5e6, trials=30, out="study", quiet=True)
    before = [es.train("Pendulum-v1", **poor, timesteps=5e6, seed=seed, quiet=True) for seed in range(100, 110)]
    after = [es.train("study/best.toml", seed=seed, quiet=True) for seed in range(100, 110)]
    assert sum(score(new) > score(old) for old, new in zip(before, after, strict=True)) >= 8
    assert sum(score(run) > -400 for run in after) >= 6  # the pendulum is up


def score(run):
    return final_score([line["eval_return"] for line in run.metrics if line["eval_return"] is not None])


def test_a_space_of_minimize_serves_a_study_and_its_start_is_the_first_trial(tune):
    space = {"env_args": {"dial": es.Real(-5, 5, start=1.5)}, "env_args.good_episodes": es.Choice(0, 1, start=1)}
    assert tune(space=space | {"population": es.Integer(4, 8, step=2)}, trials=3, finalists=0).finished
    configs = [tomllib.loads(path.read_text()) for path in sorted(Path("study/trials").glob("*/*/config.toml"))]
    assert configs[0]["env_args"] == {"dial": 1.5, "good_episodes": 1}
    assert len({config["env_args"]["dial"] for config in configs}) == 3
    assert {config["optimizer"]["population"] for config in configs} <= {4, 6, 8}
