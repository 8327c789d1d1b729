"""Numbers from the steps' info, in training and in evaluation."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import es_engine as es
from es_engine.rollouts.runners import compiled
from es_engine.rollouts.tasks import compiled_task
from es_native.jit import part

FILE = Path(__file__).with_name("reporting.py")
COUNTER = f"{FILE}:Counter"
SMALL = {"algorithm": "ars", "policy": "linear", "population": 4, "eval_every": 1, "eval_episodes": 3, "quiet": True}
ON_SEEDS_0_TO_2 = {
    "info_mean/step": (1.5 + 2 + 2.5) / 3,
    "info_last/step": (2 + 3 + 4) / 3,
    "info_mean/is_success": 1 / 3,
    "info_last/is_success": 1 / 3,
    "info_mean/gaps": 7.0,
    "info_last/gaps": 7.0,
    "info_mean/costs/energy": 3.0,
    "info_last/costs/energy": 3.0,
    "info_mean/huge": None,
    "info_last/huge": None,
}


def info_of(line):
    return {key: value for key, value in line.items() if key.startswith("info_")}


@pytest.mark.parametrize(
    ("name", "mode"),
    [("Counter", None), ("Pair", None), ("counters", "NextStep"), ("counters", "SameStep"), ("counters", "Disabled")],
)
def test_each_kind_of_environment_gives_the_known_figures(name, mode):
    env_args = {"mode": mode} if mode else {}
    info = ["step, is_success", "gaps", "costs/energy", "huge", "step"]
    run = es.train(f"{FILE}:{name}", env_args=env_args, info=info, generations=1, **SMALL)
    assert info_of(es.evaluate(run, episodes=3)) == pytest.approx(ON_SEEDS_0_TO_2)
    assert info_of(run.metrics[0]).keys() == run.closing.info.keys() == ON_SEEDS_0_TO_2.keys()
    assert info_of(es.evaluate(run, episodes=3, info=[])) == {}


@pytest.mark.slow
def test_the_commands_report_and_draw_the_same_figures_on_any_workers(cli, outcome):
    run = es.train(COUNTER, generations=3, info=["step", "huge"], out="one", **SMALL)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in SMALL.items() if key != "quiet"]
    flags += ["--generations=3", "--info=step", "--info=huge", "--workers=2", "--out=two"]
    assert "info huge: mean none, last none" in cli("es-train", COUNTER, *flags).stdout
    assert outcome("one") == outcome("two")
    names = "step,is_success,gaps,costs/energy,huge"
    printed = cli("es-eval", "two", "--episodes=3", "--info", names, "--json", "--workers=2").stdout
    assert info_of(json.loads(printed)) == pytest.approx(ON_SEEDS_0_TO_2)

    panel = es.plot("one", quiet=True).axes[-1]
    assert panel.get_title() == "step"
    for line, metric in zip(panel.lines, ("info_mean/step", "info_last/step"), strict=True):
        assert list(line.get_ydata()) == [each[metric] for each in run.metrics]


def test_info_may_change_on_a_resume_and_leaves_the_weights(outcome):
    es.train(COUNTER, generations=3, out="plain", **SMALL)
    es.train(COUNTER, generations=1, out="run", **SMALL)
    es.train("run", generations=2, info="step", quiet=True)
    run = es.train("run", generations=3, info="", quiet=True)
    assert ["info_mean/step" in line for line in run.metrics] == [False, True, False]
    assert outcome("run")["centre"] == outcome("plain")["centre"]
    assert es.train("run", info="gaps", quiet=True).closing.info["info_mean/gaps"] == 7  # the run had finished


def test_wrong_names_and_values_are_explained():
    with pytest.warns(
        RuntimeWarning, match="did you mean 'step'.*costs/energy, gaps, huge, is_success, label, step"
    ) as caught:
        run = es.train(COUNTER, generations=2, info="steps", **SMALL)
    assert len(caught) == 1
    assert run.latest["info_mean/steps"] is None
    with pytest.warns(RuntimeWarning, match="had 'speed' in its info"):
        es.evaluate(run, episodes=1, info="speed")
    with pytest.raises(es.UsageError, match=r"info\['label'\] must be one real number, got 'text'"):
        es.evaluate(run, info="label")
    with pytest.raises(es.UsageError, match="info must be names"):
        es.train(COUNTER, info=[3])
    with pytest.raises(es.UsageError, match="eval_every is 0"):
        es.train(COUNTER, info="step", eval_every=0)


def test_a_plot_of_info_says_why_a_short_run_has_none():
    run = es.train(COUNTER, generations=1, info="step", **SMALL | {"eval_every": 5})
    with pytest.raises(es.UsageError, match=r"no run has any info_mean/step yet.*--eval-every"):
        es.plot(run.folder, y="info_mean/step")


@pytest.mark.slow
def test_a_compiled_task_reports_from_the_fused_loop(monkeypatch):
    @part
    def report(state, index):
        return np.nan if index == 0 else 2.5 * index

    def reporting_task(env):
        task = compiled_task(env)
        task.dynamics = task.dynamics._replace(report=report, name=None)
        task.info_names = ("never", "unused", "five")
        return task

    monkeypatch.setattr(compiled, "compiled_task", reporting_task)
    with pytest.warns(RuntimeWarning, match="no info at all"):  # The final evaluation is in Gymnasium's CartPole.
        run = es.train("CartPole-v1", generations=2, info="five,never", **SMALL)
    expected = {"info_mean/five": 5, "info_last/five": 5, "info_mean/never": None, "info_last/never": None}
    assert [info_of(line) for line in run.metrics] == [expected, expected]


@pytest.mark.slow
def test_a_stock_task_stays_compiled_and_takes_its_info_from_gymnasium_within_a_budget(outcome):
    settings = SMALL | {"physics": "simd", "population": 64, "rollout": {"max_steps": 10}}
    es.train("Hopper-v5", generations=70, out="plain", **settings)
    whole = es.train("Hopper-v5", generations=70, out="whole", info="x_velocity", **settings)
    for generations in (20, 70):
        es.train("Hopper-v5", generations=generations, out="parts", info="x_velocity", **settings)
    assert outcome("whole") == outcome("parts")
    assert outcome("whole")["best"] == outcome("plain")["best"]
    measured = [line["generation"] for line in whole.metrics if "info_mean/x_velocity" in line]
    assert measured[0] == 1
    assert 1 < len(measured) < 5  # of 70 evaluations
    assert whole.closing.info["info_mean/x_velocity"] is not None

    env = gymnasium.make("Hopper-v5")
    policy = es.load_policy("whole")
    observation, _ = env.reset(seed=0)
    speeds = []
    for _ in range(10):
        observation, _, terminated, _, info = env.step(policy.act(observation))
        speeds.append(info["x_velocity"])
        if terminated:
            break
    expected = {"info_mean/x_velocity": np.mean(speeds), "info_last/x_velocity": speeds[-1]}
    assert info_of(es.evaluate("whole", episodes=1)) == pytest.approx(expected)


@pytest.mark.slow
def test_a_gradient_learner_reports_through_its_evaluations():
    options = {"steps": 32, "batch_size": 16, "critic": "mlp:4"}
    run = es.train(COUNTER, algorithm="ppo", optimizer=options, generations=1, eval_every=1, info="gaps", quiet=True)
    assert run.latest["info_mean/gaps"] == 7
