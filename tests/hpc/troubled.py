"""A tiny environment that misbehaves on request. The variable TROUBLE is no setting, so the weights must not see it."""

import ctypes
import json
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_info

from es_engine.cluster import launcher_rank

_CALM_EPISODES = int(os.environ.get("CALM_EPISODES", 10))  # on each rank, before the trouble begins


class Troubled(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float64)

    def __init__(self):
        self._trouble = os.environ.get("TROUBLE", "")
        self._episodes = 0
        if self._trouble == "slow-start":
            time.sleep(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = self.np_random.normal(size=2)
        self._steps = 0
        self._episodes += 1
        if self._trouble:
            time.sleep(0.005)  # so that every rank gets work
            self._misbehave(seed)
        return self._place.copy(), {}

    def step(self, action):
        self._place += 0.3 * action
        self._steps += 1
        return self._place.copy(), -float(self._place @ self._place), self._steps == 5, False, {}

    def _misbehave(self, seed):
        calm_is_over = self._episodes > _CALM_EPISODES
        match self._trouble:
            case "poison" if _is_poisoned(seed):
                ctypes.string_at(0)  # a segmentation fault
            case "poison-freeze" if _is_poisoned(seed):
                ctypes.PyDLL(None).sleep(1000)  # This holds the GIL.
            case "endless" if calm_is_over and not Path("go").exists():
                Path("stuck").touch()
                while not Path("go").exists():
                    time.sleep(0.05)
            case "crawl" if not Path("go").exists():
                time.sleep(0.3)
            case "describe" if len(list(Path().glob("threads-*.json"))) < 2:
                _describe_process()
                time.sleep(0.2)
            case "kill-master" if calm_is_over and launcher_rank() == 0 and _is_first():
                os.kill(os.getpid(), signal.SIGKILL)
            case "kill-all":
                os.kill(os.getpid(), signal.SIGKILL)
            case "SIGSTOP" | "SIGKILL" | "raise" | "slow":
                self._strike_one_worker(seed, calm_is_over)

    def _strike_one_worker(self, seed, calm_is_over):
        if launcher_rank() == 0:
            if not Path("struck").exists():
                time.sleep(0.2)  # The master must not finish before the workers have started.
            return
        if not calm_is_over or not _is_first():
            return
        if self._trouble == "raise":
            raise ZeroDivisionError(f"no luck with {seed}")
        if self._trouble == "slow":
            time.sleep(5)
        else:
            os.kill(os.getpid(), getattr(signal, self._trouble))


def _is_poisoned(seed):
    return seed is not None and seed % 50 == 7


def _is_first():
    try:
        os.mkdir("struck")
    except FileExistsError:
        return False
    return True


def _describe_process():
    import numba

    threads = [pool["num_threads"] for pool in threadpool_info()] + [numba.config.NUMBA_NUM_THREADS]
    threads += [int(os.environ[f"TF_NUM_{kind}_THREADS"]) for kind in ("INTRAOP", "INTEROP")]
    Path(f"threads-{launcher_rank()}.json").write_text(json.dumps(threads))
