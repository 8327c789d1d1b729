"""The moments of a generation take bounded memory, and give the same bits as if all were held at once."""

import tempfile
import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box

import es_engine as es
from es_engine.rollouts import moment_table

INPUTS = 2_000


@es.episode(Box(-np.inf, np.inf, (INPUTS,)), Box(-1, 1, (1,)), max_steps=2)
def wide(policy, seed):
    observations = np.random.default_rng(seed).standard_normal((2, INPUTS), np.float32)
    if seed % 23 == 0:
        observations[0, seed % INPUTS] = 1e30
    actions = [policy.act(observation)[0] for observation in observations]
    return np.nan if seed % 17 == 0 else float(sum(actions))


def train(out="run", **settings):
    defaults = {"population": 40, "generations": 2, "eval_every": 0}
    return es.train(wide, algorithm="openai", policy="linear", out=out, quiet=True, **(defaults | settings))


def limit_moments(monkeypatch, episodes):
    monkeypatch.setattr(moment_table, "_LEAST_BYTES", episodes * 16 * INPUTS)
    monkeypatch.setattr(moment_table, "_BYTES_PER_RANK", 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"workers": 2}, {"rollout": {"min_steps": 200, "episodes": 3}, "population": 10}, {"filter": {"share": 0.3}}],
    ids=str,
)
def test_a_generation_in_parts_gives_the_same_bits(settings, monkeypatch, outcome):
    whole = train("whole", **settings)
    limit_moments(monkeypatch, episodes=7)
    in_parts = train("parts", **settings)
    assert in_parts.centre.filter.moments.tobytes() == whole.centre.filter.moments.tobytes()
    assert outcome("parts") == outcome("whole")


@pytest.mark.parametrize(
    "settings",
    [{"population": 1000}, {"rollout": {"min_steps": 2000}}, {"eval_every": 1, "eval_episodes": 1000}],
    ids=str,
)
def test_memory_does_not_grow_with_the_episodes(settings, monkeypatch):
    limit_moments(monkeypatch, episodes=30)
    train("first", generations=1)  # This loads the kernels and builds the noise table.
    tracemalloc.start()
    try:
        train(generations=1, **settings)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 0.3 * 1000 * 16 * INPUTS


def test_a_temporary_folder_without_room_is_named(monkeypatch):
    limit_moments(monkeypatch, episodes=7)
    monkeypatch.setattr(tempfile, "tempdir", "missing")
    with pytest.raises(es.EngineError, match="set TMPDIR to a folder with room"):
        train()
