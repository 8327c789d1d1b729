"""What scaling.py runs under mpirun: an environment that sleeps and, as a program, a measure of messages."""

import json
import time

import gymnasium as gym
import numpy as np

from es_engine.cluster.joining import join
from es_engine.cluster.messages import Answer, Left, Task

SHORTEST, LONGEST = 0.02, 0.2
LARGE = 700_000  # bytes, about a centre of 166,673 parameters


class Sleeper(gym.Env):
    """An episode is one step of 20 to 200 ms. Its return is that time, to a microsecond."""

    def __init__(self, observations=8, actions=2):
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (observations,), np.float64)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (actions,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._observation = self.np_random.uniform(-1, 1, self.observation_space.shape)
        return self._observation, {}

    def step(self, action):
        seconds = self.np_random.uniform(SHORTEST, LONGEST)
        time.sleep(seconds)
        return self._observation, seconds + 1e-6 * float(action[0]), True, False, {}


def exchange(link, size, batch, rounds):
    """The master's processor time for a task of `size` bytes and its answer, when they come many at a time."""
    times = []
    for _ in range(rounds):
        began, answers = time.thread_time(), 0
        for index in range(batch):
            link.send(1, Task(1, index, index + 1, None, bytes(size), None))
        while (answers := answers + len(link.receive())) < batch:
            link.wait()
        times.append((time.thread_time() - began) / batch)
    return float(np.median(times))


def measure(link):
    exchange(link, 0, 10, 1)
    message = exchange(link, 0, 50, 40) / 2
    byte = (exchange(link, LARGE, 10, 10) - 2 * message) / LARGE
    began = time.thread_time()
    for _ in range(1000):
        link.receive()
    print(json.dumps({"message": message, "byte": byte, "poll": (time.thread_time() - began) / 1000}))
    link.send(1, Left())


def echo(link):
    while True:
        for _, message in link.receive():
            if isinstance(message, Left):
                return
            link.send(0, Answer(0.0, b""))
        link.wait()


if __name__ == "__main__":
    link = join()
    (echo if link.rank else measure)(link)
    link.release()
