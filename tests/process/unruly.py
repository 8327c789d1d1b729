"""A simulator that treats the process as its own. HABIT says what it does, and WHEN where: import, init or episode."""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

from es_engine.cluster import launcher_rank

HABIT = os.environ.get("HABIT", "")
WHEN = os.environ.get("WHEN", "episode")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGALRM, signal.SIGURG)
_LIBC = ctypes.CDLL(None)
_calls = 0


def misbehave(moment, is_fatal=True):
    if moment != WHEN:
        return
    match HABIT.split():
        case ["handler", kind]:
            _set_handlers(kind)
        case ["fork", ending] if _calls < 20:
            _fork(ending)
        case ["exit", how, status] if is_fatal:
            {"c": _LIBC.exit, "os": os._exit, "sys": sys.exit}[how](int(status))
        case ["strict"]:
            np.seterr(all="raise")
            warnings.simplefilter("error")
        case ["server"]:
            server = multiprocessing.get_context("fork").Process(target=time.sleep, args=(300,), daemon=True)
            server.start()
            Path(f"server-{server.pid}").touch()


def _set_handlers(kind):
    for number in _SIGNALS:
        if kind == "c":
            _LIBC.signal(number, ctypes.cast(_LIBC._exit, ctypes.c_void_p))
        elif kind == "faulthandler":
            faulthandler.register(number)
        else:
            handlers = {"exits": lambda *_: sys.exit(0), "ignore": signal.SIG_IGN, "default": signal.SIG_DFL}
            signal.signal(number, handlers[kind])


def _fork(ending):
    child = os.fork()
    if child:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        Path(f"child-{status}").touch()
    elif ending == "exits":
        sys.exit(7)
    elif ending == "raises":
        raise KeyError("in the child")


def _simulate(is_fatal):
    global _calls
    _calls += 1
    misbehave("episode", is_fatal)
    Path(f"rank-{launcher_rank()}-{os.getpid()}").touch()
    if HABIT == "strict":
        assert np.geterr()["under"] == "raise"
        assert warnings.filters[0][0] == "error"
    time.sleep(float(os.environ.get("PAUSE", 0)))


def _hang_on_request():
    if Path("hang").exists():
        Path(f"stuck-{launcher_rank()}").touch()
        time.sleep(300)


class Unruly(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float64)

    def __init__(self):
        misbehave("init")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        _simulate(is_fatal=seed is not None and seed % 10 == 7)
        return self.np_random.normal(size=1), {}

    def step(self, action):
        _hang_on_request()
        tiny = 1e-200 if HABIT == "strict" else 1.0  # Its square underflows.
        return np.zeros(1), -tiny * abs(float(action[0]) - 0.5), True, False, {}


def f(x):
    _simulate(is_fatal=x[0] > 1.1)
    _hang_on_request()
    return abs(float(x[0])) + abs(float(x[1]))


misbehave("import")
