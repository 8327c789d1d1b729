"""When "did you mean" guesses, and when it does not."""

import pytest

from es_engine.errors import unknown

ENVIRONMENTS = ["Ant-v4", "Ant-v5", "Taxi-v3", "CartPole-v1", "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Pusher-v5"]
ALGORITHMS = ["ars", "cma", "sep-cma", "openai", "ppo", "snes", "td3"]
KEYWORDS = ["g", "max_evaluations", "max_steps", "ctrl_cost_weight", "episodes", "learning_rate"]
FILES = ["experiments/first/hopper.toml", "experiments/first/b.toml"]


@pytest.mark.parametrize(
    ("typed", "choices", "meant"),
    [
        ("Hoper-v5", ENVIRONMENTS, "Hopper-v5"),
        ("hoper", ENVIRONMENTS, "Hopper-v5"),
        ("Atn-v4", ENVIRONMENTS, "Ant-v4"),
        ("Cart-Pole-v1", ENVIRONMENTS, "CartPole-v1"),
        ("Cart-Pol-v1", ENVIRONMENTS, "CartPole-v1"),
        ("CartPolev1", ENVIRONMENTS, "CartPole-v1"),
        ("CartPole-1", ENVIRONMENTS, "CartPole-v1"),
        ("Cheetah-v5", ENVIRONMENTS, "HalfCheetah-v5"),
        ("Walker-v5", ENVIRONMENTS, "Walker2d-v5"),
        ("HalfChetta-v4", ENVIRONMENTS, "HalfCheetah-v5"),
        ("pp0", ALGORITHMS, "ppo"),
        ("cmaes", ALGORITHMS, "cma"),
        ("CMA-ES", ALGORITHMS, "cma"),
        ("sep_cma", ALGORITHMS, "sep-cma"),
        ("gg", KEYWORDS, "g"),
        ("max_evals", KEYWORDS, "max_evaluations"),
        ("maxstep", KEYWORDS, "max_steps"),
        ("ctrl_cost", KEYWORDS, "ctrl_cost_weight"),
        ("num_episodes", KEYWORDS, "episodes"),
        ("experiments/first/hoppr.toml", FILES, "experiments/first/hopper.toml"),
    ],
)
def test_a_slip_gets_its_suggestion(typed, choices, meant):
    assert f"did you mean {meant!r}?" in str(unknown("name", typed, choices))


@pytest.mark.parametrize(
    ("typed", "choices"),
    [
        *[(name, ENVIRONMENTS) for name in ("Pong-v4", "highway-v0", "PushT-v0", "AntMaze-v4", "Tank-v4", "", "-")],
        *[(name, ALGORITHMS) for name in ("sac", "dqn", "a2c", "trpo", "neat")],
        *[(name, KEYWORDS) for name in ("x", "max_speed", "mutation_rate")],
        ("experiments/first/walker.toml", FILES),
    ],
)
def test_an_unrelated_name_gets_none(typed, choices):
    assert "did you mean" not in str(unknown("name", typed, choices))
