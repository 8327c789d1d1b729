"""What throughput.py holds a run against. Each gives its own steps a second of processor time."""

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
from es_engine.rollouts.seeds import SEED_BITS, Purpose, keys

ARM = str(Path(__file__).resolve().parent.parent / "examples" / "arm.py")
_told = []  # the candidates of the last generation


class Yardstick:
    name: str
    turn_seconds = 0.3

    def __init__(self, env, settings):
        self.env, self.settings = env, settings

    def prepare(self, run):
        """Called before each turn of the run."""


def recording(algorithm):
    class Recording(algorithm):
        def update(self, candidates, scores):
            _told[:] = [candidates]
            super().update(candidates, scores)

    return Recording


@numba.njit
def _replay(step, model, data, controls, actions, frames):
    for action in actions:
        controls[:] = action
        for _ in range(frames):
            step(model, data)


class BareSimulator(Yardstick):
    """`mj_step` called from compiled code, from the starts and with the actions of the generation just timed."""

    name = "mj_step"
    turn_seconds = 0.0  # one generation

    def prepare(self, run):
        self.policy, self.timesteps = run.centre, run.latest["timesteps"]  # its filter is that of the next generation

    def rate(self, run):
        env, seconds, steps = gymnasium.make(self.env, **self.settings.get("env_args", {})), 0.0, 0
        inner, step = (
            env.unwrapped,
            ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)(mujoco_library.symbol("mj_step")),
        )
        replay = functools.partial(_replay, step, inner.model._address, inner.data._address, inner.data.ctrl)
        replay(np.zeros((0, inner.model.nu)), 0)
        seeds = keys(0, Purpose.TRAINING, run.generation - 1, np.arange(len(_told[0])) // 2) & SEED_BITS
        for self.policy.weights, seed in zip(_told[0], seeds.tolist(), strict=True):
            observation, actions, over = env.reset(seed=seed)[0], [], False
            while not over:
                actions.append(self.policy.act(observation))
                observation, _, terminated, truncated, _ = env.step(actions[-1])
                over = terminated or truncated
            env.reset(seed=seed)
            matrix, began = np.array(actions, float), time.process_time()
            replay(matrix, inner.frame_skip)
            seconds, steps = seconds + time.process_time() - began, steps + len(actions)
        assert steps == run.latest["timesteps"] - self.timesteps, "these are not the generation's episodes"
        return steps / seconds


class BareSteps(Yardstick):
    """`env.step` of `gymnasium.make` on stored actions. The resets are not timed."""

    name = "env.step"
    turn_seconds = 0.05

    def rate(self, run):
        env, policy, seconds, steps = gymnasium.make(self.env), run.centre, 0.0, 0
        while steps < 5000:
            observation, actions, over = env.reset(seed=steps)[0], [], False
            while not over:
                actions.append(policy.act(observation))
                observation, _, terminated, truncated, _ = env.step(actions[-1])
                over = terminated or truncated
            env.reset(seed=steps)
            step, began = env.step, time.process_time()
            for action in actions:
                step(action)
            seconds, steps = seconds + time.process_time() - began, steps + len(actions)
        return steps / seconds


class Gymnax(Yardstick):
    """Rollouts alone, without a filter or an update."""

    name = "gymnax"

    def __init__(self, env, settings):
        widths = settings["policy"].partition(":")[2].split(",")
        self.rates = iter(harness.peer("peers/gymnax_rollouts.py", env, settings["population"], *filter(None, widths)))

    def rate(self, run):
        return next(self.rates)


class PythonArm(Yardstick):
    """The same run on the same functions, left to the interpreter. A smaller population keeps its turn short."""

    name = "the task in Python"

    def rate(self, run):
        settings = self.settings | {"population": 64, "generations": 2, "eval_every": 0, "quiet": True}
        times = []
        with tempfile.TemporaryDirectory() as out:
            done = es.train(_InterpretedArm, out=out, callbacks=lambda _: times.append(time.process_time()), **settings)
        return done.latest["timesteps"] / 2 / (times[1] - times[0])


class _InterpretedArm(gymnasium.Env):
    def __init__(self):
        module = load_module(ARM)
        names = dict(vars(module))
        for name in ("observe", "reset", "step"):
            names[name] = types.FunctionType(getattr(module, name).py_func.__code__, names)
        self.begin, self.advance, self.task = names["reset"], names["step"], module.arm
        self.observation_space, self.action_space = module.arm.observation_space, module.arm.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.seen, self.steps = [0.0] * self.task.state_size, [0.0] * self.observation_space.shape[0], 0
        self.begin(self.state, self.seen, self.np_random)
        return np.array(self.seen, np.float32), {}

    def step(self, action):
        reward, terminated = self.advance(self.state, action.tolist(), self.seen, self.np_random)
        self.steps += 1
        return np.array(self.seen, np.float32), reward, terminated, self.steps == self.task.max_steps, {}
