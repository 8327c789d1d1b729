"""The baselines with which throughput.py compares a run. Each gives its own steps a second of processor time."""

import ctypes
import functools
import tempfile
import time
import types
from pathlib import Path

import gymnasium
import numba
import numpy as np

import es_engine as es
import harness
from es_engine.references import load_module
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.seeds import SEED_MASK, Purpose, keys

ARM = str(Path(__file__).resolve().parent.parent / "examples" / "arm.py")
_latest = types.SimpleNamespace(candidates=None)  # of the generation that has just ended


class Baseline:
    """A reference speed for one environment. throughput.py alternates between a stretch of the run and `rate`."""

    name: str
    least_run_seconds = 0.3  # the shortest stretch of the run

    def __init__(self, env, settings):
        self.env = env
        self.settings = settings

    def prepare(self, run):
        """Called before each stretch of the run."""

    def rate(self, run):
        """Measure the baseline's steps a second."""
        raise NotImplementedError


def keeping_candidates(algorithm):
    """A subclass of the optimizer that lets `BareSimulator` see each generation's candidates."""

    class KeepingCandidates(algorithm):
        def update(self, candidates, scores):
            _latest.candidates = candidates
            super().update(candidates, scores)

    return KeepingCandidates


def _episode_actions(env, policy, seed):
    """Run an episode, and return its actions. The environment is left at the start of that episode."""
    observation, _ = env.reset(seed=seed)
    actions = []
    done = False
    while not done:
        action = policy.act(observation)
        actions.append(action)
        observation, _, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
    env.reset(seed=seed)
    return actions


@numba.njit
def _replay(mj_step, model, data, controls, actions, frame_skip):
    for action in actions:
        controls[:] = action
        for _ in range(frame_skip):
            mj_step(model, data)


def _compiled_replay(robot):
    """A function of the actions and the frame skip that steps this robot, with no Python in its loop."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)
    mj_step = signature(mujoco_library.symbol("mj_step"))
    # MuJoCo's bindings have no public way to get the address of a C structure.
    replay = functools.partial(_replay, mj_step, robot.model._address, robot.data._address, robot.data.ctrl)
    replay(np.zeros((0, robot.model.nu)), 0)  # this call compiles it
    return replay


def mj_step_rate(env_name, policy, least_seconds=2.0):
    """The environment's steps a second that `mj_step` alone does, on the actions of this policy."""
    env = gymnasium.make(env_name)
    replay = _compiled_replay(env.unwrapped)
    seconds = 0.0
    steps = 0
    seed = 0
    while seconds < least_seconds:
        actions = np.array(_episode_actions(env, policy, seed), float)
        began = time.process_time()
        replay(actions, env.unwrapped.frame_skip)
        seconds += time.process_time() - began
        steps += len(actions)
        seed += 1
    return steps / seconds


class BareSimulator(Baseline):
    """`mj_step` called from compiled code, from the starts and with the actions of the generation just timed."""

    name = "mj_step"
    least_run_seconds = 0.0  # one generation

    def prepare(self, run):
        self.policy = run.centre  # it has the observation filter that the next generation will use
        self.timesteps_before = run.latest["timesteps"]

    def rate(self, run):
        env = gymnasium.make(self.env, **self.settings.get("env_args", {}))
        replay = _compiled_replay(env.unwrapped)
        frame_skip = env.unwrapped.frame_skip
        pairs = np.arange(len(_latest.candidates)) // 2  # two mirrored candidates have the same reset seed
        seeds = keys(0, Purpose.TRAINING, run.generation - 1, pairs) & SEED_MASK
        seconds = 0.0
        steps = 0
        for weights, seed in zip(_latest.candidates, seeds.tolist(), strict=True):
            self.policy.weights = weights
            actions = np.array(_episode_actions(env, self.policy, seed), float)
            began = time.process_time()
            replay(actions, frame_skip)
            seconds += time.process_time() - began
            steps += len(actions)
        assert steps == run.latest["timesteps"] - self.timesteps_before, "these are not the generation's episodes"
        return steps / seconds


class BareSteps(Baseline):
    """`env.step` of `gymnasium.make` on stored actions. The resets are not timed."""

    name = "env.step"
    least_run_seconds = 0.05
    fewest_steps = 5000

    def rate(self, run):
        env = gymnasium.make(self.env)
        policy = run.centre
        step = env.step  # looked up once, outside the timed loop
        seconds = 0.0
        steps = 0
        while steps < self.fewest_steps:
            actions = _episode_actions(env, policy, seed=steps)
            began = time.process_time()
            for action in actions:
                step(action)
            seconds += time.process_time() - began
            steps += len(actions)
        return steps / seconds


class Gymnax(Baseline):
    """gymnax's rollouts alone, without a filter or an update. They are all measured before the run."""

    name = "gymnax"

    def __init__(self, env, settings):
        super().__init__(env, settings)
        policy = settings["policy"]
        widths = [] if policy == "linear" else policy.removeprefix("mlp:").split(",")
        self.rates = iter(harness.peer("peers/gymnax_rollouts.py", env, settings["population"], *widths))

    def rate(self, run):
        return next(self.rates)


class PythonArm(Baseline):
    """The same run on the same functions, but not compiled. A smaller population keeps it short."""

    name = "the task in Python"

    def rate(self, run):
        settings = self.settings | {"population": 64, "generations": 2, "eval_every": 0, "quiet": True}
        ends = []  # of the two generations; only the second is timed
        with tempfile.TemporaryDirectory() as out:
            done = es.train(_InterpretedArm, out=out, callbacks=lambda _: ends.append(time.process_time()), **settings)
        steps_per_generation = done.latest["timesteps"] / 2
        return steps_per_generation / (ends[1] - ends[0])


class _InterpretedArm(gymnasium.Env):
    """The task of examples/arm.py as a Gymnasium environment in plain Python."""

    def __init__(self):
        module = load_module(ARM)
        # The functions get a copy of their globals, in which they also call each other without Numba.
        names = dict(vars(module))
        for name in ("observe", "reset", "step"):
            names[name] = types.FunctionType(getattr(module, name).py_func.__code__, names)
        self.reset_task = names["reset"]
        self.step_task = names["step"]
        self.task = module.arm
        self.observation_space = self.task.observation_space
        self.action_space = self.task.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = [0.0] * self.task.state_size
        self.observation = [0.0] * self.observation_space.shape[0]
        self.steps = 0
        self.reset_task(self.state, self.observation, self.np_random)
        return np.array(self.observation, np.float32), {}

    def step(self, action):
        reward, terminated = self.step_task(self.state, action.tolist(), self.observation, self.np_random)
        self.steps += 1
        truncated = self.steps == self.task.max_steps
        return np.array(self.observation, np.float32), reward, terminated, truncated, {}
