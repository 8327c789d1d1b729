"""What scaling.py runs under mpirun: an environment that sleeps and, as a program, a measure of what messages cost."""

import json
import time

import gymnasium as gym
import numpy as np

from es_engine.cluster.mpi.startup import join_job
from es_engine.cluster.protocol import Answer, Assignment, Left

SHORTEST_EPISODE = 0.02  # seconds
LONGEST_EPISODE = 0.2
LARGE_JOB_BYTES = 700_000  # about a centre of 166,673 parameters
EMPTY_POLLS = 1000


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
        seconds = self.np_random.uniform(SHORTEST_EPISODE, LONGEST_EPISODE)
        time.sleep(seconds)
        return self._observation, seconds + 1e-6 * float(action[0]), True, False, {}


def exchange_seconds(transport, job_bytes, batch, rounds):
    """The master's processor time for one assignment and its answer, when they come `batch` at a time."""
    times = []
    for _ in range(rounds):
        began = time.thread_time()
        for index in range(batch):
            transport.send(1, Assignment(index, index + 1, time_limit=None, job=bytes(job_bytes), job_ref=None))
        answers = len(transport.receive())
        while answers < batch:
            transport.wait()
            answers += len(transport.receive())
        times.append((time.thread_time() - began) / batch)
    return float(np.median(times))


def measure(transport):
    exchange_seconds(transport, 0, batch=10, rounds=1)  # The first messages set up the connection.
    message = exchange_seconds(transport, 0, batch=50, rounds=40) / 2
    large_exchange = exchange_seconds(transport, LARGE_JOB_BYTES, batch=10, rounds=10)
    byte = (large_exchange - 2 * message) / LARGE_JOB_BYTES
    began = time.thread_time()
    for _ in range(EMPTY_POLLS):
        transport.receive()
    poll = (time.thread_time() - began) / EMPTY_POLLS
    print(json.dumps({"message": message, "byte": byte, "poll": poll}))
    transport.send(1, Left())


def echo(transport):
    while True:
        for _, message in transport.receive():
            if isinstance(message, Left):
                return
            transport.send(0, Answer(0.0, b""))
        transport.wait()


def main():
    transport = join_job()
    if transport.rank == 0:
        measure(transport)
    else:
        echo(transport)
    transport.release()


if __name__ == "__main__":
    main()
