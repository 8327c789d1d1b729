"""What a run says when it has stopped improving, or has ended too soon."""

import numpy as np
import pytest

import es_engine as es
from es_engine.training.trend import ReturnHistory, Trend


def trend_of(returns, first_generation=1):
    history = ReturnHistory()
    for generation, mean_return in enumerate(returns, first_generation):
        history.add(100 * generation, mean_return)
    return history.trend()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("generations", [100, 10_000])
def test_a_rise_and_a_plateau_are_told_apart_in_noise(seed, generations):
    progress = np.linspace(0, 1, generations)
    noise = 20 * np.random.default_rng(seed).standard_normal(generations)
    assert trend_of(-1200 + 1000 * progress + noise) == Trend.RISING
    assert trend_of(np.minimum(5000 * progress, 1000) + noise) == Trend.STALLED


def test_the_last_part_of_a_resumed_run_says_nothing():
    assert trend_of([5.0] * 100, first_generation=1000) == Trend.UNCLEAR


def test_a_short_run_names_more_steps(capsys):
    es.train("Pendulum-v1", timesteps=100_000)
    assert "has hardly begun. To go on, give the same command with --timesteps 1.2e6" in capsys.readouterr().out


def test_a_stalled_run_says_so_on_its_way_and_at_its_end(capsys):
    es.train("Pendulum-v1", algorithm="ars", learning_rate=1e-9, generations=450)
    said = [line for line in capsys.readouterr().out.splitlines() if "stopped improving" in line]
    assert len(said) == 2
    assert "--seed 1 or --population 64 or --policy mlp:32,32" in said[0]


def test_a_solved_task_gets_no_advice(capsys):
    assert es.train("CartPole-v1").eval_return == 500
    assert "try a new run" not in capsys.readouterr().out
