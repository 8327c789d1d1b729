"""The scheduler against simulated workers, under thousands of seeded schedules of faults.

To see what happened in one schedule: `Simulation(seed).run()` with `--log-cli-level=debug`.
"""

import logging
import pickle
import random
from collections import Counter, deque
from dataclasses import dataclass

import pytest

from es_engine.cluster import Isolation, LostItemError, RankError
from es_engine.cluster.actions import DeliverOutcome, KillChild, RunOnMaster, Send, StartChild, WriteJobSlot
from es_engine.cluster.chunk_sizes import CostEstimate
from es_engine.cluster.chunks import LostItem, MapRun, MapSpec
from es_engine.cluster.memory import make_job_ref
from es_engine.cluster.protocol import (
    NO_SETUP,
    Answer,
    Assignment,
    Broken,
    Expired,
    Gone,
    Heartbeat,
    JobData,
    JobMissing,
    Ready,
    Started,
    WorkerSetup,
)
from es_engine.cluster.scheduler import MOST_FAILED_STARTS, ChunkScheduler
from es_engine.cluster.transport import ISOLATED_RANK, Placement
from es_engine.cluster.worker_table import WorkerState, WorkerTable

SCHEDULES = 2000
MOST_STEPS = 3000
FOREVER = float("inf")


@pytest.fixture(autouse=True)
def _without_log_records(caplog):
    """Capturing the scheduler's warnings would take most of the time."""
    caplog.set_level(logging.ERROR, "es_engine")


@dataclass(frozen=True)
class SimulatedJob:
    """It travels pickled, so a result shows whose job the worker held."""

    serial: int
    setup_version: int  # the least that a worker must have applied
    deadly: frozenset = frozenset()  # items that kill their process
    endless: frozenset = frozenset()  # items that never end; the odd ones cannot be interrupted either
    raising: frozenset = frozenset()  # items that raise an exception


def result_of(job, start, stop):
    return [(job.serial, index) for index in range(start, stop)]


class SimulatedWorker:
    """Speaks the protocol as worker.py does, one action in each step."""

    def __init__(self, simulation, rank):
        self.simulation = simulation
        self.rank = rank
        self.node = simulation.placements[rank].node
        self.is_child = rank == ISOLATED_RANK or simulation.has_children
        self.orders = deque()
        self.outbox = deque([Ready(0)])
        self.is_dead = False
        self.silent_until = 0.0
        self.busy_until = 0.0
        self.setup = NO_SETUP
        self.job = None
        self.has_had_job = False
        self.waits_for_job = False
        self.began = None  # when it began its first order, if that is an assignment

    def deliver(self, message):
        if isinstance(message, JobData):
            self.job = None if message.job is None else pickle.loads(message.job)
            self.waits_for_job = False
        else:
            self.orders.append(message)
            assert len(self.orders) <= 2, "a worker holds a setup, or at most two chunks"

    def die(self):
        self.is_dead = True
        self.outbox.append(Gone(self.rank))

    def step(self, now):
        if self.is_dead or now < self.silent_until or self.waits_for_job or not self.orders:
            return
        if now < self.busy_until:
            self.outbox.append(Heartbeat())
        elif isinstance(self.orders[0], WorkerSetup):
            self.apply(self.orders.popleft())
        elif self.began is None:
            self.begin(self.orders[0], now)
        else:
            self.go_on(self.orders[0], now)

    def apply(self, setup):
        assert setup.work is not None or setup.installation == self.setup.installation
        if setup.work == b"broken":
            self.outbox.append(Broken(setup.version, RankError("broken")))
        else:
            self.setup = setup
            self.outbox.append(Ready(setup.version))

    def begin(self, assignment, now):
        slots = self.simulation.job_slots
        if assignment.job is not None or assignment.job_ref is not None:
            self.has_had_job = True
        if assignment.job is not None:
            self.job = pickle.loads(assignment.job)
            if assignment.job_ref is not None:
                slots[self.node] = self.job
        elif assignment.job_ref is not None:
            self.job = slots.get(self.node)
            if self.job is None or self.job.serial != assignment.job_ref.serial:
                self.waits_for_job = True
                self.outbox.append(JobMissing())
                self.orders[0] = assignment._replace(job_ref=None)
                return
        assert self.has_had_job, "the master took a new process for one that has the job"
        self.began = now
        if self.job is not None and assignment.time_limit is not None and self.is_child:
            self.outbox.append(Started())

    def go_on(self, assignment, now):
        if self.job is None:
            self.answer(Answer(0.0))
            return
        assert self.setup.version >= self.job.setup_version
        items = range(assignment.start, assignment.stop)
        endless = self.job.endless.intersection(items)
        if self.job.deadly.intersection(items):
            self.die()
        elif self.job.raising.intersection(items):
            self.answer(Answer(0.0, error=ZeroDivisionError()))
        elif not endless:
            value = pickle.dumps(result_of(self.job, assignment.start, assignment.stop))
            self.answer(Answer(self.simulation.item_seconds * len(items), value))
        elif min(endless) % 2:
            self.silent_until = FOREVER
        elif now - self.began > assignment.time_limit:
            self.outbox.append(Expired())
            self.answer(Answer(now - self.began))
        else:
            self.outbox.append(Heartbeat())

    def answer(self, answer):
        self.orders.popleft()
        self.began = None
        self.outbox.append(answer)


class Simulation:
    """One pool, a few maps, and faults, all drawn from one seed. `seen` counts what happened."""

    def __init__(self, seed, seen=None):
        self.random = random.Random(seed)
        self.seen = Counter() if seen is None else seen
        self.now = 0.0
        self.has_children = self.random.random() < 0.5
        ranks = self.random.randint(1, 5)
        ranks_per_node = ranks if self.has_children else 2
        self.placements = [Placement(rank - rank % ranks_per_node, cores=2) for rank in range(ranks)]
        self.item_seconds = self.random.choice([1e-4, 1e-2, 0.3])
        self.faults_left = self.random.randint(0, 6)
        self.maps_left = self.random.randint(1, 3)
        self.cost = CostEstimate()
        self.cost.record(10, 10 * self.item_seconds)
        self.workers = {}
        if not self.has_children:
            self.workers = {rank: SimulatedWorker(self, rank) for rank in range(1, ranks)}
        self.job_slots = {}
        self.master_chunk = None
        self.jobs = {}  # of the maps that have not ended, by run
        self.doomed = set()  # the runs that were cancelled, or cut off by an installation
        self.copies = {}  # those that were handed out, by their parent and item
        self.scheduler = ChunkScheduler(WorkerTable(self.placements, self.has_children), self.now)
        self.setup = NO_SETUP
        self.install(b"fine")

    def run(self):
        for _ in range(MOST_STEPS):
            self.act_as_caller()
            self.strike()
            self.step_workers()
            self.scheduler.advance(self.now)
            self.scheduler.prefetch(self.now)
            self.perform_actions()
            self.check_who_holds_what()
            if not self.maps_left and not self.jobs:
                return
            self.now += self.random.choice([0.001, 0.2, 0.9])
        pytest.fail(f"a map does not end; workers: {self.scheduler.workers.summary()}")

    def chance(self, probability):
        return self.random.random() < probability

    def publish(self, **changes):
        self.setup = self.setup._replace(version=self.setup.version + 1, **changes)
        self.scheduler.publish(self.setup)

    def install(self, work):
        self.doomed.update(self.jobs)
        self.publish(installation=self.setup.installation + 1, work=work)

    def act_as_caller(self):
        if self.master_chunk is not None and self.chance(0.5):
            chunk = self.master_chunk
            self.master_chunk = None
            result = result_of(pickle.loads(chunk.run.spec.job), chunk.start, chunk.stop)
            self.scheduler.complete_on_master(chunk, result)
        is_in_map = any(run.spec.master_works for run in self.jobs)
        if self.maps_left and not is_in_map and self.chance(0.3):
            self.begin_map()

    def begin_map(self):
        self.maps_left -= 1
        serial = 10 - self.maps_left
        count = self.random.randint(0, 12)
        master_works = self.chance(0.6)
        isolation = self.random.choice(
            [None, None, Isolation(LostItem), Isolation(LostItem, 2.0), Isolation(None, 2.0)]
        )
        deadly = endless = raising = frozenset()
        spares_the_master = isolation is not None or not master_works
        if spares_the_master and self.chance(0.4):
            deadly = frozenset([self.random.randrange(12)])
        if spares_the_master and self.chance(0.1):
            raising = frozenset([self.random.randrange(12)])
        if isolation is not None and isolation.timeout is not None and self.chance(0.6):
            endless = frozenset([self.random.randrange(12)])
        job = SimulatedJob(serial, self.setup.version, deadly, endless, raising)
        packed = pickle.dumps(job)
        job_ref = make_job_ref(serial, packed) if self.chance(0.5) else None
        pinned = master_works and self.chance(0.2)
        spec = MapSpec(packed, job_ref, count, self.random.randint(1, 3), isolation, master_works, pinned)
        run = MapRun(serial, spec, self.cost)
        self.jobs[run] = job
        self.scheduler.begin(run, self.now)

    def strike(self):
        if not self.faults_left or not self.chance(0.2):
            return
        self.faults_left -= 1
        victims = [worker for rank, worker in self.workers.items() if rank != ISOLATED_RANK and not worker.is_dead]
        if victims and self.chance(0.75):
            self.strike_worker(self.random.choice(victims))
        else:
            self.strike_pool()

    def strike_worker(self, worker):
        match self.random.choice(["late", "silent", "stopped", "dead"]):
            case "late":
                worker.busy_until = self.now + self.random.uniform(3, 10)
            case "silent":
                worker.silent_until = max(worker.silent_until, self.now + self.random.uniform(3, 8))
            case "stopped":
                worker.silent_until = FOREVER
            case "dead":
                worker.die()

    def strike_pool(self):
        match self.random.choice(["cancel", "share", "share", "install", "break", "suspend", "kill isolated"]):
            case "cancel" if self.jobs:
                run = self.random.choice(list(self.jobs))
                self.doomed.add(run)
                self.scheduler.cancel(run)
            case "share":
                self.publish()
            case "install":
                self.install(b"fine")
            case "break":
                self.install(b"broken")
            case "suspend":
                self.now += 100
            case "kill isolated" if self.isolated_worker_runs_a_first_attempt():
                self.seen["killed isolated worker"] += 1
                self.workers[ISOLATED_RANK].die()

    def isolated_worker_runs_a_first_attempt(self):
        """If it died in a second attempt, it would rightly lose a good item."""
        chunks = self.scheduler.workers.isolated.chunks
        if not chunks or chunks[0].parent is not None:
            return False
        worker = self.workers[ISOLATED_RANK]
        return worker.began is not None and not worker.is_dead

    def step_workers(self):
        for rank, worker in self.workers.items():
            # If the isolated worker dawdled under a time limit, it would rightly lose a good item.
            is_prompt = rank == ISOLATED_RANK and self.scheduler.workers.isolated.kill_at is not None
            if is_prompt or self.chance(0.8):
                worker.step(self.now)
            while worker.outbox and (is_prompt or self.chance(0.9)):
                message = worker.outbox.popleft()
                self.note(rank, message)
                self.scheduler.receive(rank, message, self.now)
                assert self.scheduler.workers.by_rank[rank].state is not WorkerState.SILENT

    def note(self, rank, message):
        record = self.scheduler.workers.by_rank[rank]
        self.seen[record.state] += 1
        self.seen[type(message)] += 1
        if isinstance(message, Answer) and message.value is not None and record.chunks:
            chunk = record.chunks[0]
            if not chunk.run.ended and not chunk.run.wants(chunk):
                self.seen["duplicate answer"] += 1

    def perform_actions(self):
        while self.scheduler.actions:
            action = self.scheduler.actions.popleft()
            self.seen[type(action)] += 1
            match action:
                case Send():
                    self.workers[action.rank].deliver(action.message)
                case WriteJobSlot():
                    self.job_slots[0] = pickle.loads(action.job)
                case RunOnMaster():
                    self.check_master_chunk(action.chunk)
                    self.master_chunk = action.chunk
                case StartChild():
                    assert action.rank == ISOLATED_RANK or self.has_children
                    self.workers[action.rank] = SimulatedWorker(self, action.rank)
                case KillChild():
                    assert self.workers.pop(action.rank).is_child
                case DeliverOutcome():
                    self.check_outcome(action.run, self.jobs.pop(action.run))

    def check_master_chunk(self, chunk):
        assert self.master_chunk is None or self.master_chunk.run.ended
        assert chunk.run.spec.master_works
        assert chunk.run.spec.isolation is None, "the master's own process ran an item of an isolated map"
        assert chunk.parent is None, "the master's own process ran an item that another worker had failed"

    def check_who_holds_what(self):
        for record in self.scheduler.workers.by_rank:
            assert len({chunk.run for chunk in record.chunks}) <= 1, "a chunk waits behind one of another map"
            for chunk in record.chunks:
                if chunk.parent is not None:
                    self.check_copy(record, chunk)

    def check_copy(self, record, copy):
        assert self.copies.setdefault((copy.parent, copy.start), copy) is copy, "a chunk was copied twice"
        assert len(record.chunks) == 1, "a chunk waits behind a copy, which may hang"
        if record.rank != ISOLATED_RANK:
            assert copy.run.spec.isolation is None, "an item of an isolated map got a second worker to harm"
            assert copy.parent.parent is None, "an item got a third worker to harm"

    def check_outcome(self, run, job):
        bad_items = job.deadly | job.endless
        if run.error is not None:
            self.seen[type(run.error)] += 1
            if isinstance(run.error, LostItemError):
                assert run.error.index in bad_items
            elif isinstance(run.error, ZeroDivisionError):
                assert job.raising
            else:
                assert run in self.doomed or self.setup.work == b"broken"
            return
        answers = []
        for result in run.results():
            answers += [result] if isinstance(result, LostItem) else result
        expected = [LostItem(index) if index in bad_items else (job.serial, index) for index in range(run.spec.count)]
        assert answers == expected
        self.seen["finished map"] += 1


def test_every_map_ends_with_each_item_answered_once():
    seen = Counter()
    for seed in range(SCHEDULES):
        try:
            Simulation(seed, seen).run()
        except BaseException as error:
            error.add_note(f"in the schedule of seed {seed}")
            raise
    # The schedules must reach every case, or the test would prove little.
    assert seen["finished map"] > SCHEDULES
    states = set(WorkerState) - {WorkerState.DEAD}
    events = ["duplicate answer", "killed isolated worker", Gone, Expired, JobMissing, Broken, KillChild]
    cases = [*events, LostItemError, RankError, ZeroDivisionError, *states]
    assert [case for case in cases if seen[case] < 5] == []


def ready_scheduler(workers, are_children=False):
    """A scheduler whose workers are all idle at time 0."""
    placements = [Placement(0, cores=workers + 1)] * (workers + 1)
    scheduler = ChunkScheduler(WorkerTable(placements, are_children), 0.0)
    scheduler.publish(NO_SETUP._replace(version=1, installation=1, work=b"fine"))
    for version in (0, 1):
        for rank in range(1, workers + 1):
            scheduler.receive(rank, Ready(version), 0.0)
        scheduler.advance(0.0)
    scheduler.actions.clear()
    return scheduler


def submit(scheduler, count, **options):
    run = MapRun(1, MapSpec(b"", None, count, **options), CostEstimate())
    scheduler.begin(run, 0.0)
    scheduler.advance(0.0)
    return run


def assigned_ranks(scheduler):
    sends = [action for action in scheduler.actions if isinstance(action, Send)]
    return [send.rank for send in sends if isinstance(send.message, Assignment)]


def test_a_chunk_is_copied_after_three_missed_heartbeats():
    scheduler = ready_scheduler(2)
    submit(scheduler, 1)
    for now in (1.0, 2.0, 2.9):
        scheduler.advance(now)
    assert assigned_ranks(scheduler) == [2]
    scheduler.advance(3.1)
    assert assigned_ranks(scheduler) == [2, 1]
    assert scheduler.workers.count_lost() == 1


def test_a_chunk_that_may_have_killed_its_worker_goes_to_no_other_rank():
    scheduler = ready_scheduler(2)
    submit(scheduler, 1)
    scheduler.receive(2, Gone(2), 0.1)
    scheduler.advance(0.1)
    assert assigned_ranks(scheduler) == [2]
    assert scheduler.actions[-1] == StartChild(ISOLATED_RANK)


def test_suspending_the_whole_job_makes_no_worker_silent():
    scheduler = ready_scheduler(2)
    submit(scheduler, 1)
    scheduler.advance(1000.0)
    assert scheduler.workers.summary() == "1 IDLE, 1 BUSY"


def test_suspending_the_whole_job_kills_no_child():
    scheduler = ready_scheduler(1, are_children=True)
    submit(scheduler, 1, isolation=Isolation(timeout=2.0))
    scheduler.receive(1, Started(), 0.0)
    scheduler.advance(1000.0)
    assert KillChild(1) not in scheduler.actions


def test_a_worker_past_a_time_limit_is_late():
    scheduler = ready_scheduler(1)
    submit(scheduler, 2, isolation=Isolation(LostItem, timeout=2.0))
    scheduler.receive(1, Expired(), 2.1)
    assert scheduler.workers.summary() == "1 LATE"


def test_a_chunk_that_its_worker_gives_up_is_retried_with_its_job():
    scheduler = ready_scheduler(1)
    submit(scheduler, 1)
    scheduler.actions.clear()
    scheduler.receive(1, Answer(0.0), 0.1)
    scheduler.advance(0.1)
    assert list(scheduler.actions) == [Send(1, Assignment(0, 1, None, b"", None))]


def test_a_message_that_arrives_after_a_death_is_ignored():
    scheduler = ready_scheduler(1)
    submit(scheduler, 1)
    scheduler.receive(1, Gone(1), 0.1)
    scheduler.receive(1, Answer(0.1, pickle.dumps(None)), 0.1)
    assert scheduler.workers.summary() == "1 DEAD"


def test_the_isolated_worker_is_killed_if_its_map_is_cancelled():
    scheduler = ready_scheduler(0)
    run = submit(scheduler, 1)
    for version in (0, 1):
        scheduler.receive(ISOLATED_RANK, Ready(version), 0.0)
        scheduler.advance(0.0)
    assert assigned_ranks(scheduler) == [ISOLATED_RANK]
    scheduler.cancel(run)
    scheduler.advance(0.1)
    assert scheduler.actions[-1] == KillChild(ISOLATED_RANK)


def test_the_isolated_worker_does_not_start_while_the_master_runs_a_chunk():
    scheduler = ready_scheduler(1)
    run = submit(scheduler, 2, master_works=True)
    scheduler.receive(1, Gone(1), 0.1)
    scheduler.advance(0.1)
    assert StartChild(ISOLATED_RANK) not in scheduler.actions
    scheduler.complete_on_master(run.master_chunk, None)
    scheduler.advance(0.2)
    assert StartChild(ISOLATED_RANK) in scheduler.actions


def test_an_answer_forgives_a_child_its_earlier_deaths():
    scheduler = ready_scheduler(1, are_children=True)
    for deaths in range(1, 2 * MOST_FAILED_STARTS):
        submit(scheduler, 1)
        scheduler.receive(1, Answer(0.1, pickle.dumps(None)), 0.0)
        for message in (Gone(1), Ready(0), Ready(1)):
            scheduler.receive(1, message, 0.0)
            scheduler.advance(0.0)
        assert scheduler.replacements == deaths


def test_a_child_that_dies_at_every_start_is_given_up():
    scheduler = ready_scheduler(1, are_children=True)
    for _ in range(10):
        scheduler.receive(1, Gone(1), 0.0)
    assert list(scheduler.actions) == [StartChild(1)] * (MOST_FAILED_STARTS - 1)
    assert scheduler.workers.count_lost() == 1


def test_a_long_map_logs_what_it_waits_for(caplog):
    scheduler = ready_scheduler(1000)
    submit(scheduler, 1000)
    caplog.set_level(logging.INFO, "es_engine")
    for rank in range(2, 1001):
        scheduler.receive(rank, Answer(0.1, pickle.dumps(None)), 0.1)
    for now in range(1, 16):
        scheduler.receive(1, Heartbeat(), now)
        scheduler.advance(now)
    (line,) = [message for message in caplog.messages if "waiting for" in message]
    assert "map 1 has run for 10 s: 1 of 1000 items are unanswered" in line
    assert "rank 1 (LATE, chunk 999:1000 of map 1, for 10 s, last heard 0 s ago)" in line
