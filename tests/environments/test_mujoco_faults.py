"""A broken MuJoCo simulation fails its own episode, in every runner that steps an environment in Python."""

import functools
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import es_engine as es
from es_native.episodes import FAILURE
from es_native.failure import Failure

MODES = ["NextStep", "SameStep", "Disabled"]
ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
FAULTY_SEEDS = (1, 3)


class BreaksAtSomeSeeds(gymnasium.Wrapper):
    """In the episodes of `FAULTY_SEEDS`, a velocity is out of MuJoCo's range, which MuJoCo only counts."""

    def reset(self, *, seed=None, options=None):
        start = super().reset(seed=seed, options=options)
        if seed in FAULTY_SEEDS:
            self.unwrapped.data.qvel[0] = 1e20
        return start


def pendulum():
    return BreaksAtSomeSeeds(gymnasium.make("InvertedPendulum-v5", max_episode_steps=6))


def cheetah_without_memory():
    """With so little memory, MuJoCo raises `FatalError` in the first step that has a contact."""
    model = (ASSETS / "half_cheetah.xml").read_text().replace('nstack="300000"', 'memory="4K"', 1)
    Path("robot.xml").write_text(model)
    return gymnasium.make("HalfCheetah-v5", xml_file="./robot.xml")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("limit", [None, 2])
def test_an_unstable_slot_fails_as_the_plain_environment_does(mode, limit, roll_out, capfd):
    vector = functools.partial(gymnasium.vector.SyncVectorEnv, [pendulum] * 3, autoreset_mode=mode)
    expected = roll_out(pendulum, limit=limit, policy="linear").results
    found = roll_out(vector, limit=limit, policy="linear").results
    assert tuple(np.flatnonzero(found.failed)) == FAULTY_SEEDS
    assert "unstable" in found.cause()
    assert found.scores.tolist() == expected.scores.tolist()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", [gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv])
@pytest.mark.filterwarnings("ignore:.*ERROR")  # An AsyncVectorEnv reports its slots' errors as warnings.
def test_a_fatal_error_in_a_slot_does_not_stop_the_run(kind, roll_out):
    results = roll_out(lambda: kind([cheetah_without_memory]), 2, policy="linear").results
    assert results.scores[:, FAILURE].tolist() == [Failure.UNSTABLE] * 2
    assert "FatalError" in results.cause()


def test_an_unstable_lane_of_the_simd_simulator_fails(roll_out):
    class BreaksSecondSlot(gymnasium.vector.VectorWrapper):
        def reset(self, *, seed=None, options=None):
            start = super().reset(seed=seed, options=options)
            velocities = self.env.qvel
            velocities[1] = 1e20
            self.env.set_state(self.env.qpos, velocities)
            return start

    def make():
        return BreaksSecondSlot(es.make_vec("InvertedPendulum-v5", 3, physics="simd"))

    results = roll_out(make, 3, policy="linear").results
    assert results.scores[:, FAILURE].tolist() == [Failure.NONE, Failure.UNSTABLE, Failure.NONE]


def test_the_sampler_keeps_no_transitions_of_a_broken_simulation():
    sampler = es.Sampler(cheetah_without_memory, "linear", steps=300, whole_episodes=True)
    with sampler, pytest.raises(es.EngineError, match="the simulation became unstable"):
        sampler.sample()
