"""A model of a large job: the real master, with its run loop, optimizer and scheduler, and simulated workers.

The model's clock is the master's processor time, plus the cost of each message, plus the time spent waiting for one.
"""

import contextlib
import heapq
import itertools
import math
import tempfile
import time
from dataclasses import dataclass

import numpy as np

from es_engine.cluster.bell import Bell
from es_engine.cluster.coordinator import MOST_RANKS_WITH_MASTER
from es_engine.cluster.link import Link, Place
from es_engine.cluster.master import MasterPool
from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.messages import Answer, Close, Left, Ready, Setup, pack
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeResults
from es_engine.rollouts.runners.choice import RUNNERS
from es_engine.rollouts.seeds import Purpose
from es_engine.search.callbacks import Callback
from es_engine.search.stopping import StopRequests
from es_engine.training.config.parse import read_request
from es_engine.training.policy_search import run_prepared
from es_engine.training.preparation import prepare
from es_native.episodes import FITNESS, LENGTH, RETURN

GENERATIONS = 10  # measured, after two that are not
RANKS_A_NODE = 32
WIRE_BYTE, LATENCY = 8 / 10e9, 100e-6  # seconds, on 10 Gbit/s Ethernet
_VARIANTS = 16  # of made-up results


@dataclass(frozen=True)
class Costs:
    """Seconds of processor time."""

    message: float
    byte: float
    poll: float


class SimulatedLink(Link):
    """Workers that answer when real ones would. The master pays for each byte, as if it could do nothing meanwhile."""

    def __init__(self, workers, costs):
        places = [Place(rank - rank % RANKS_A_NODE, RANKS_A_NODE) for rank in range(workers + 1)]
        super().__init__(Bell(), NodeMemory.create(), places)
        self.work = None  # work(start, stop) gives a range's seconds and packed result
        self._costs, self._byte = costs, max(costs.byte, WIRE_BYTE)
        self._offset = self._active = 0.0
        self._order = itertools.count()
        self._coming = [(0.0, next(self._order), rank, Ready(0)) for rank in range(1, workers + 1)]
        self._free = [0.0] * (workers + 1)
        self._boards = {0: 0.0}  # when each node had the last snapshot
        self._rng = np.random.default_rng(0)

    def now(self):
        return time.process_time() + self._offset

    @contextlib.contextmanager
    def _free_of_charge(self):
        began = time.process_time()
        yield began + self._offset
        self._offset -= time.process_time() - began

    def send(self, rank, message):
        self._offset += self._costs.message + self._byte * len(getattr(message, "snapshot", None) or b"")
        with self._free_of_charge() as now:
            self._active, arrival = now, now + LATENCY
            if isinstance(message, Setup | Close):
                reply = Ready(message.version) if isinstance(message, Setup) else Left()
            else:
                seconds, value = self.work(message.start, message.stop)
                self._free[rank] = self._start(rank, message, arrival) + seconds + self._byte * len(value)
                arrival, reply = self._free[rank], Answer(seconds, value)
            heapq.heappush(self._coming, (arrival + LATENCY, next(self._order), rank, reply))

    def _start(self, rank, task, arrival):
        node, idle = self.places[rank].node, arrival - self._free[rank]
        start = max(arrival, self._free[rank]) + 2 * self._costs.message
        if idle > 0 and node:  # a rank on another node is asleep between two probes
            start += self._rng.random() * _nap(idle, 10e-3)
        if task.notice is not None:
            if task.snapshot is not None:
                self._boards[node] = start
            start = max(start, self._boards[node]) + 2 * self._byte * task.notice.length  # to read and unpack it
        return start

    def receive(self):
        self._offset += self._costs.poll
        letters, size = [], 0
        with self._free_of_charge() as now:
            while self._coming and self._coming[0][0] <= now:
                letters.append(heapq.heappop(self._coming)[2:])
                size += len(getattr(letters[-1][1], "value", b""))
                self._active = now
        self._offset += self._costs.message * len(letters) + self._byte * size
        return letters

    def wait(self, longest=10e-3):
        if not self._coming:
            self.bell.sleep(0.05)
            return
        with self._free_of_charge() as now:
            arrival = max(now, self._coming[0][0])
            self._offset += arrival - now + _nap(arrival - self._active, longest)

    def release(self):
        self.bell.close()

    def expect_exit(self, status):
        pass


def _nap(quiet, longest):
    return min(max(quiet / 10, 100e-6), longest)


class SimulatedPool(MasterPool):
    """Its master runs no episodes. `episode_seconds(rng, count)` draws their times. A rank has `lanes` of them."""

    def __init__(self, link, episode_seconds, runner_spec, lanes):
        super().__init__(link)
        self._rollout_setup, self._lanes = runner_spec, lanes
        self.training_seconds = self.seconds_in_maps = 0.0
        self._episode_seconds = episode_seconds
        self._rng = np.random.default_rng(0)
        self._results = {}

    def map(self, snapshot, count, **options):
        link = self._link
        if isinstance(snapshot, RolloutJob):
            times = self._episode_seconds(self._rng, len(snapshot.plan) * snapshot.repeats).tolist()
            if snapshot.purpose == Purpose.TRAINING:
                self.training_seconds += sum(times) / self._lanes
            block = RUNNERS[snapshot.runner].block(self._rollout_setup)

            def work(start, stop):
                own = times[start * block : stop * block]
                return _seconds_in_lanes(own, self._lanes), self._made_up(snapshot, start * block, len(own))

            link.work = work
        else:
            link.work = lambda start, stop: _timed(snapshot, start, stop)
        began = link.now()
        parts = self.submit(snapshot, count, **options).result()
        self.seconds_in_maps += link.now() - began
        return parts

    def working_ranks(self):
        return self.size - 1

    def _made_up(self, job, start, count):
        fed = math.ceil((start + count) * job.share) - math.ceil(start * job.share)
        key = job.purpose, count, fed, start // count % _VARIANTS
        if key not in self._results:
            results = EpisodeResults.blank(count, job.options)
            results.scores[:, [RETURN, FITNESS]] = self._rng.random((count, 1))
            results.scores[:, LENGTH] = job.options.limit
            rows = self._rng.random(results.moments[0].shape)
            rows[:, 0] = job.options.limit
            results.moments = [rows[:fed]]
            self._results[key] = pack(results, "a result")
        return self._results[key]


def _seconds_in_lanes(times, lanes):
    """Each episode takes the lane that is free first, and the vector runs until the last one ends."""
    free = [0.0] * lanes
    for seconds in times:
        heapq.heapreplace(free, free[0] + seconds)
    return max(free)


def _timed(job, start, stop):
    began = time.thread_time()
    value = pack(job.run(None, start, stop), "a result")
    return time.thread_time() - began, value


class _Stopwatch(Callback):
    def __init__(self, link, pool):
        self.readings, self.checkpoints = [], []
        self._read = lambda: np.array([link.now(), pool.training_seconds, pool.seconds_in_maps])

    def on_generation(self, run):
        self.readings.append(self._read())
        self._ended = time.perf_counter()

    def on_checkpoint(self, run):
        self.checkpoints.append(time.perf_counter() - self._ended)


def model(env, settings, ranks, costs, episode_seconds, lanes=1):
    """The efficiency, the seconds of a generation, and those of them in which only the master works."""
    link = SimulatedLink(ranks - (ranks > MOST_RANKS_WITH_MASTER), costs)  # a small job's master works too
    with tempfile.TemporaryDirectory() as folder:
        prepared = prepare(read_request(env, settings | {"generations": GENERATIONS + 2, "out": folder}))
        with SimulatedPool(link, episode_seconds, prepared.problem.runner_spec, lanes) as pool:
            stopwatch = _Stopwatch(link, pool)
            run_prepared(prepared, pool, StopRequests(), [stopwatch])
    seconds, training, in_maps = (stopwatch.readings[-1] - stopwatch.readings[1]) / GENERATIONS
    saving = min(stopwatch.checkpoints) / prepared.settings.checkpoint_every
    return training / ranks / seconds * (1 - saving), seconds, seconds - in_maps
