"""A model of a large job: the real master, with its search loop, optimizer and scheduler, and simulated workers.

The model's clock is the master's processor time, plus the cost of each message, plus the time spent waiting for one.
"""

import contextlib
import functools
import heapq
import itertools
import math
import tempfile
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from es_engine.cluster.dispatcher import MOST_WORKERS_BESIDE_MASTER
from es_engine.cluster.master import MasterPool
from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.protocol import Answer, Assignment, ClosePool, Left, Message, Ready, WorkerSetup, pack
from es_engine.cluster.transport import MASTER_NODE, NAP_SECONDS, Placement, Transport
from es_engine.cluster.wakeup import Wakeup
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeResults
from es_engine.rollouts.runners.choice import RUNNERS
from es_engine.rollouts.seeds import Purpose
from es_engine.rollouts.worker import RolloutWorker
from es_engine.search.callbacks import Callback
from es_engine.search.stopping import StopRequests
from es_engine.training.config.parse import read_request
from es_engine.training.policy_search import run_prepared
from es_engine.training.preparation import prepare
from es_native.episodes import FITNESS, LENGTH, RETURN

GENERATIONS = 10  # that are measured
WARM_UP_GENERATIONS = 2
RANKS_PER_NODE = 32
WIRE_SECONDS_PER_BYTE = 8 / 10e9  # on 10 Gbit/s Ethernet
LATENCY_SECONDS = 100e-6
_BUSY_NAP_SECONDS = 1e-3  # that of the real transport while a map runs
_RESULT_VARIANTS = 16  # Made-up results are reused, but they must differ for the optimizer to do its real work.


@dataclass(frozen=True)
class MessageCosts:
    """Seconds of the master's processor time."""

    message: float
    byte: float
    poll: float


class ModelResult(NamedTuple):
    """What the model predicts for one job."""

    efficiency: float
    generation_seconds: float
    serial_seconds: float  # of a generation, in which only the master works


class _Reply(NamedTuple):
    """A message on its way to the master. Replies sort by their arrival."""

    arrival: float
    order: int
    rank: int
    message: Message


class SimulatedTransport(Transport):
    """Workers that answer when real ones would. The master pays for each byte, as if it could do nothing meanwhile."""

    def __init__(self, workers, costs):
        placements = [Placement(rank - rank % RANKS_PER_NODE, RANKS_PER_NODE) for rank in range(workers + 1)]
        super().__init__(Wakeup(), NodeMemory.create(), placements)
        self.simulations = {}  # By a map's serial or its small job: run_chunk(start, stop) gives seconds and a result.
        self.awaited = None  # the map for which the master's main thread waits
        self._simulation_of_rank = {}
        self._costs = costs
        self._byte_seconds = max(costs.byte, WIRE_SECONDS_PER_BYTE)
        self._clock_offset = 0.0
        self._last_activity = 0.0
        self._order = itertools.count()
        self._replies = [_Reply(0.0, next(self._order), rank, Ready(0)) for rank in range(1, workers + 1)]
        self._free_at = [0.0] * (workers + 1)  # by rank
        self._slot_written_at = {MASTER_NODE: 0.0}  # by node
        self._rng = np.random.default_rng(0)

    def now(self):
        return time.process_time() + self._clock_offset

    @contextlib.contextmanager
    def _clock_stopped(self):
        """The simulation's own work is not the master's. This yields the model's time."""
        began = time.process_time()
        yield began + self._clock_offset
        self._clock_offset -= time.process_time() - began

    def send(self, rank, message):
        self._clock_offset += self._costs.message
        if isinstance(message, Assignment) and message.job is not None:
            self._clock_offset += self._byte_seconds * len(message.job)
        with self._clock_stopped() as now:
            self._last_activity = now
            sent_at, reply = self._reply_to(rank, message, now + LATENCY_SECONDS)
            heapq.heappush(self._replies, _Reply(sent_at + LATENCY_SECONDS, next(self._order), rank, reply))

    def _reply_to(self, rank, message, arrival):
        """When the worker replies, and with what."""
        if isinstance(message, WorkerSetup):
            return arrival, Ready(message.version)
        if isinstance(message, ClosePool):
            return arrival, Left()
        if message.job_ref is not None:
            self._simulation_of_rank[rank] = self.simulations[message.job_ref.serial]
        elif message.job is not None:
            self._simulation_of_rank[rank] = self.simulations[message.job]
        seconds, value = self._simulation_of_rank[rank](message.start, message.stop)
        self._free_at[rank] = self._start_time(rank, message, arrival) + seconds + self._byte_seconds * len(value)
        return self._free_at[rank], Answer(seconds, value)

    def _start_time(self, rank, assignment, arrival):
        node = self.placements[rank].node
        idle_seconds = arrival - self._free_at[rank]
        start = max(arrival, self._free_at[rank]) + 2 * self._costs.message
        if idle_seconds > 0 and node != MASTER_NODE:  # A rank on another node is asleep between two probes.
            start += self._rng.random() * _nap_seconds(idle_seconds, eager=False)
        if assignment.job_ref is not None:
            if assignment.job is not None:
                self._slot_written_at[node] = start
            read_and_unpickle = 2 * self._byte_seconds * assignment.job_ref.length
            start = max(start, self._slot_written_at[node]) + read_and_unpickle
        return start

    def receive(self):
        self._clock_offset += self._costs.poll
        arrived = []
        result_bytes = 0
        with self._clock_stopped() as now:
            while self._replies and self._replies[0].arrival <= now:
                reply = heapq.heappop(self._replies)
                arrived.append((reply.rank, reply.message))
                if isinstance(reply.message, Answer):
                    result_bytes += len(reply.message.value)
                self._last_activity = now
        self._clock_offset += self._costs.message * len(arrived) + self._byte_seconds * result_bytes
        return arrived

    def wait(self, eager=False):
        if not self._replies:
            self.wakeup.sleep(NAP_SECONDS)
            return
        if self.awaited is None or self.awaited.ended:  # The main thread computes, and so moves the clock itself.
            self.wakeup.sleep(_BUSY_NAP_SECONDS)
            return
        with self._clock_stopped() as now:
            arrival = max(now, self._replies[0].arrival)
            self._clock_offset += arrival - now + _nap_seconds(arrival - self._last_activity, eager)

    def release(self):
        self.wakeup.close()


def _nap_seconds(quiet_seconds, eager):
    """The sleep of MpiTransport between two probes. Its shortest takes 100 µs in practice."""
    longest = 1e-3 if eager else 10e-3
    return min(max(quiet_seconds / 10, 100e-6), longest)


class SimulatedPool(MasterPool):
    """Its master runs no episodes. `episode_seconds(rng, count)` draws their times. A rank has `lanes` of them."""

    def __init__(self, transport, episode_seconds, runner_spec, lanes):
        super().__init__(transport)
        self._coordinator.scheduler._dispatcher._master_has_time = lambda: False
        self.transport = transport
        self.training_seconds = 0.0
        self.seconds_in_maps = 0.0
        self._runner_spec = runner_spec
        self._worker = RolloutWorker(runner_spec)
        self._lanes = lanes
        self._episode_seconds = episode_seconds
        self._rng = np.random.default_rng(0)
        self._made_up_results = {}

    def _new_run(self, job, *arguments, **options):
        run = super()._new_run(job, *arguments, **options)
        is_episodes = isinstance(job, RolloutJob)
        simulation = (
            self._simulate_episodes(job) if is_episodes else functools.partial(_run_for_real, self._worker, job)
        )
        self.transport.simulations[run.spec.job if run.spec.job_ref is None else run.serial] = simulation
        return run

    def _take_part(self, run, *arguments, **options):
        began = self.transport.now()
        self.transport.awaited = run
        self.transport.wakeup.wake()
        results = super()._take_part(run, *arguments, **options)
        self.seconds_in_maps += self.transport.now() - began
        return results

    def _is_quicker_alone(self, count, cost):
        return False

    def working_ranks(self):
        return self.size - 1

    def _simulate_episodes(self, job):
        times = self._episode_seconds(self._rng, len(job.plan) * job.repeats).tolist()
        if job.purpose == Purpose.TRAINING:
            self.training_seconds += sum(times) / self._lanes
        block = RUNNERS[job.runner].block(self._runner_spec)

        def run_chunk(start, stop):
            own_times = times[start * block : stop * block]
            return _seconds_in_lanes(own_times, self._lanes), self._made_up_result(job, start * block, len(own_times))

        return run_chunk

    def _made_up_result(self, job, start, count):
        feeding_filter = math.ceil((start + count) * job.filter_fraction) - math.ceil(start * job.filter_fraction)
        variant = start // count % _RESULT_VARIANTS
        key = (job.purpose, count, feeding_filter, variant)
        if key not in self._made_up_results:
            results = EpisodeResults.blank(count, job.options)
            results.scores[:, [RETURN, FITNESS]] = self._rng.random((count, 1))
            results.scores[:, LENGTH] = job.options.limit
            moments = self._rng.random(results.moments[0].shape)
            moments[:, 0] = job.options.limit  # the number of observations
            results.moments = [moments[:feeding_filter]]
            self._made_up_results[key] = pack(results, "a result")
        return self._made_up_results[key]


def _seconds_in_lanes(times, lanes):
    """Each episode takes the lane that is free first, and the vector runs until the last one ends."""
    free_at = [0.0] * lanes
    for seconds in times:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def _run_for_real(worker, job, start, stop):
    """For the optimizer's own arithmetic, and the checks of the environment before the first generation."""
    began = time.thread_time()
    value = pack(job.run(worker, start, stop), "a result")
    return time.thread_time() - began, value


class _ModelClock(Callback):
    """Reads the model's clocks after each generation, and times the checkpoints."""

    def __init__(self, pool):
        self.readings = []
        self.checkpoint_seconds = []
        self._pool = pool
        self._generation_ended = 0.0

    def on_generation(self, run):
        pool = self._pool
        self.readings.append(np.array([pool.transport.now(), pool.training_seconds, pool.seconds_in_maps]))
        self._generation_ended = time.perf_counter()

    def on_checkpoint(self, run):
        self.checkpoint_seconds.append(time.perf_counter() - self._generation_ended)


def model(env, settings, ranks, costs, episode_seconds, lanes=1):
    """Run the model of a job of so many ranks."""
    # In a small job the master runs episodes too, which one more simulated worker stands for.
    workers = ranks - 1 if ranks > MOST_WORKERS_BESIDE_MASTER else ranks
    transport = SimulatedTransport(workers, costs)
    with tempfile.TemporaryDirectory() as folder:
        settings = settings | {"generations": WARM_UP_GENERATIONS + GENERATIONS, "out": folder}
        prepared = prepare(read_request(env, settings))
        with SimulatedPool(transport, episode_seconds, prepared.problem.runner_spec, lanes) as pool:
            clock = _ModelClock(pool)
            run_prepared(prepared, pool, StopRequests(), [clock])
    measured = clock.readings[-1] - clock.readings[WARM_UP_GENERATIONS - 1]
    seconds, training_seconds, seconds_in_maps = measured / GENERATIONS
    checkpoint_fraction = min(clock.checkpoint_seconds) / prepared.settings.checkpoint_every
    efficiency = training_seconds / ranks / seconds * (1 - checkpoint_fraction)
    return ModelResult(efficiency, seconds, seconds - seconds_in_maps)
