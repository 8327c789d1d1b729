"""Programs that the tests run on several ranks: `python scenarios.py NAME [ARGUMENT...]`, in an empty folder.

A scenario runs on the master, and what it returns is written to master.json.
"""

import ctypes
import json
import os
import pickle
import random
import signal
import sys
import threading
import time
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass
from pathlib import Path

from es_engine.cluster import (
    STOP_SIGNALS,
    Isolation,
    LostItemError,
    RankError,
    configure_logging,
    launcher_rank,
    open_pool,
    shared_array,
)
from es_engine.errors import UsageError

WORKERS = int(os.environ["SCENARIO_WORKERS"]) if "SCENARIO_WORKERS" in os.environ else None
FOREVER = 1000  # seconds


class SignalArrived(BaseException):
    """Raised by the master's signal handler."""


def raise_on_signal(number, frame):
    raise SignalArrived


def write(name, value):
    Path(f"{name}.part").write_text(json.dumps(value))
    os.replace(f"{name}.part", f"{name}.json")


def first_time(name):
    """True in exactly one call among all processes."""
    try:
        os.mkdir(name)
    except FileExistsError:
        return False
    return True


def flat(parts):
    return [value for part in parts for value in part]


def each(function, sleep=0.0):
    """The work function that sleeps, and then calls `function(job, index)`, for each item."""

    def work(job, start, stop):
        values = []
        for index in range(start, stop):
            time.sleep(sleep)
            values.append(function(job, index))
        return values

    return work


def wait_for_ranks(pool):
    """Wait until every rank can work, or is lost."""
    while True:
        usage = pool.usage()
        if usage.ranks_ready + usage.ranks_lost >= pool.size:
            return
        time.sleep(0.01)


def install(pool, work):
    pool.install(work)
    wait_for_ranks(pool)


def on_every_rank(pool, function):
    """What `function()` gives on each rank, by process id."""
    install(pool, each(lambda job, index: (os.getpid(), function()), sleep=0.02))
    found = {}
    while len(found) < pool.size - pool.usage().ranks_lost:
        found |= dict(flat(pool.map(None, pool.size)))
    return found


def raised(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except (UsageError, RankError, LostItemError, CancelledError) as error:
        return f"{type(error).__name__}: {error}"
    return None


def casualties(pool):
    usage = pool.usage()
    return {"lost": usage.ranks_lost, "replaced": usage.ranks_replaced}


def maps(pool):
    def work(job, start, stop):
        time.sleep(0.002 * (stop - start))
        return os.getpid(), start, stop, sum(job)

    install(pool, work)
    sizes = [10, 700_000, 5_000, 700_000]
    ranges = [pool.map(bytes([fill]) * size, 101, grain=2) for fill, size in enumerate(sizes, 1)]
    futures = [pool.submit(bytes([fill]) * 50_000, 20) for fill in (1, 2, 3)]
    unwanted = pool.submit(b"", 100_000)
    unwanted.cancel()
    wait([*futures, unwanted])
    report = {
        "ranks_per_node": pool.ranks_per_node,
        "master": os.getpid(),
        "ranges": ranges,
        "submitted": [future.result(timeout=0) for future in futures],
        "cancelled": raised(unwanted.result),
        "empty": pool.map(b"", 0),
        "unsendable": raised(pool.map, threading.Lock(), 5),
        "usage": vars(pool.usage()),
    }
    install(pool, each(lambda job, index: bytes([index]) * 2_000_000))
    report["large"] = [sum(value) // 2_000_000 for value in flat(pool.submit(None, 6).result())]
    report["nested"] = list(on_every_rank(pool, nested_size).values())
    return report


def nested_size():
    with open_pool() as inner:
        return inner.size


def traffic(pool):
    """The long messages that leave the master for a large job, and the messages of tiny maps.

    Each is the least of several tries, as a loaded machine may hold up the rank that writes a job slot, or a tiny item.
    """
    from es_engine.cluster.mpi.transport import MpiTransport

    sizes = []
    real_send = MpiTransport.send

    def measuring_send(transport, rank, message):
        sizes.append(len(pickle.dumps(message)))
        real_send(transport, rank, message)

    MpiTransport.send = measuring_send
    install(pool, each(lambda job, index: os.getpid(), sleep=0.02))
    long_messages = []
    while len(long_messages) < 3:
        sizes.clear()
        pids = set(flat(pool.map(bytes(700_000), 30)))
        if len(pids) == pool.size:
            long_messages.append(sum(size > 700_000 for size in sizes))
    install(pool, lambda job, start, stop: None)
    tiny_messages = []
    for _ in range(10):
        sizes.clear()
        for _ in range(20):
            pool.map(None, 50)
        tiny_messages.append(len(sizes))
    return {"long": min(long_messages), "tiny": min(tiny_messages)}


@dataclass(frozen=True)
class Counting:
    """The numbers from 0, in blocks. With `fatal`, the first rank to help the master dies in the middle of one."""

    length: int
    master: int
    fatal: bool = False
    dtype = "float64"
    blocks = 16

    def fill(self, block, array):
        import numpy as np

        size = self.length // self.blocks
        if os.getpid() != self.master and first_time("helped") and self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        while not os.path.exists("helped"):
            time.sleep(0.01)
        array[block * size : (block + 1) * size] = np.arange(block * size, (block + 1) * size)


def arena_bytes_in_use():
    for link in Path("/proc/self/fd").iterdir():
        if link.exists() and "es-engine-arena" in os.readlink(link):
            return link.stat().st_blocks * 512
    raise LookupError("this process has no arena")


def sharing(pool, fatal=""):
    recipe = Counting(1 << 21, os.getpid(), bool(fatal))
    pool.share(recipe)

    def look():
        array = shared_array(recipe)
        lines = Path("/proc/self/maps").read_text().splitlines()
        inode = next(line.split()[4] for line in lines if line.startswith(f"{array.ctypes.data:x}-"))
        return array.sum(), array.flags.writeable, inode

    report = {"views": list(on_every_rank(pool, look).values()), "held": arena_bytes_in_use()}
    pool.unshare(recipe)
    on_every_rank(pool, int)
    return report | {"left": arena_bytes_in_use()} | casualties(pool)


def hooks(pool):
    class Logged:
        def __init__(self, name):
            self.name = name

        def log(self, event):
            with open(f"{os.getpid()}.log", "a") as file:
                file.write(f"{event} {self.name}\n")

        def prepare(self):
            if self.name == "bad":
                raise KeyError("no such thing")
            self.log("prepare")

        def close(self):
            self.log("close")

        def __call__(self, job, start, stop):
            return [self.name] * (stop - start)

    install(pool, Logged("a"))
    first = flat(pool.submit(None, 3).result())
    pool.install(Logged("bad"))
    error = raised(pool.submit(None, 3).result)
    install(pool, Logged("b"))
    return {"results": first + flat(pool.submit(None, 3).result()), "error": error}


def errors(pool):
    def work(action, index):
        if action == "usage":
            raise UsageError("bad value")
        if action == "exit":
            sys.exit(3)
        return threading.Lock() if action == "lock" else index

    install(pool, each(work))
    report = {action: raised(pool.submit(action, 4).result) for action in ("usage", "exit", "lock")}
    return report | {"after": flat(pool.map("fine", 4))}


def failing(pool):
    """One rank raises while all the others, the master too, are in endless items."""

    def work(job, index):
        if launcher_rank() and first_time("raised"):
            time.sleep(0.2)
            error = ZeroDivisionError("no luck")
            error.add_note("episode seed 77")
            raise error
        time.sleep(FOREVER)

    install(pool, each(work))
    pool.map(None, 10)


def fault(pool, kind, exit_status=""):
    """The first worker to get an item of the second map hangs, or sends itself the signal `kind`."""

    def work(generation, index):
        if generation == 1 and launcher_rank() and first_time("struck"):
            if kind == "hang":
                time.sleep(FOREVER)
            else:
                os.kill(os.getpid(), getattr(signal, kind))
        return generation * 100 + index

    install(pool, each(work, sleep=0.005))
    values = []
    for generation in range(3):
        values += flat(pool.map(generation, 100))
    report = {"values": values, "usr1": pool.usr1_means_fault} | casualties(pool)
    if exit_status:
        write("master", report)
        sys.exit(int(exit_status))
    return report


def slow(pool):
    """An item holds the GIL for longer than a rank may be silent."""

    def work(seconds, index):
        microseconds = int(seconds * 1e6) if index == 0 else 1000
        ctypes.PyDLL(None).usleep(microseconds)
        return index

    install(pool, each(work))
    pool.map(0.001, 10)
    return flat(pool.submit(4.0, 10, isolation=Isolation(lambda index: ["lost"])).result())


def poison(pool, how):
    """Items that kill or freeze whatever runs them. The first goes to the master, unless the map is submitted."""

    def work(bad_items, index):
        if index in bad_items and how == "freeze":
            ctypes.PyDLL(None).sleep(FOREVER)
        elif index in bad_items:
            os.kill(os.getpid(), signal.SIGKILL)
        return index

    install(pool, each(work))
    pool.map((), 40)
    if how == "strict":
        outcome = raised(pool.submit((7,), 40).result)
    else:
        isolation = Isolation(lambda index: [None], timeout=1 if how == "freeze" else None)
        pool.map((), 40, pinned=True, isolation=isolation)  # This waits for the master's child to start.
        outcome = flat(pool.map((0, 39), 40, isolation=isolation))
    return {"outcome": outcome, "after": flat(pool.map((), 5))} | casualties(pool)


def timeouts(pool):
    def work(bad_items, index):
        time.sleep(FOREVER if index in bad_items else 0.001)
        return index

    install(pool, each(work))
    pool.map((), 40)
    values = flat(pool.submit((3, 30), 40, isolation=Isolation(lambda index: [None], timeout=1)).result())
    error = raised(pool.submit((0,), 1, isolation=Isolation(timeout=0.2)).result)
    return {"values": values, "error": error, "ranks": len(on_every_rank(pool, int))}


def interruptions(pool):
    """A signal handler raises at random moments of many maps."""
    install(pool, each(lambda job, index: job[0] + index, sleep=0.0002))
    signal.signal(signal.SIGALRM, raise_on_signal)
    generator = random.Random(0)
    stops = 0
    for base in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, generator.uniform(1e-5, 4e-3))
            assert flat(pool.map((base, bytes(10_000)), 30)) == list(range(base, base + 30))
            signal.setitimer(signal.ITIMER_REAL, 0)
        except SignalArrived:
            stops += 1
    return {"stops": stops, "after": flat(pool.map((5,), 30))}


def endless(pool, stuck=""):
    """Work that never ends, until a signal makes the master exit with 75.

    Workers that are `deaf` cannot be interrupted. Those that are `frozen` hold the GIL, so none of their threads runs.
    """

    def work(job, index):
        if stuck == "deaf" and launcher_rank():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
        Path(f"{os.getpid()}.busy").touch()
        if stuck == "frozen" and launcher_rank():
            ctypes.PyDLL(None).sleep(FOREVER)
        time.sleep(FOREVER)

    for number in STOP_SIGNALS:
        signal.signal(number, raise_on_signal)
    install(pool, each(work))
    write("pid", os.getpid())
    try:
        pool.map(None, 10)
    except SignalArrived:
        time.sleep(0.2)
        write("master", pool.usage().ranks_lost)
        sys.exit(75)


def exiting(pool, status):
    print("last words")
    sys.exit(int(status))


def sleeping(pool, count):
    """How much of the sleep in the items each rank took on, and what an idle rank costs."""
    import psutil

    generator = random.Random(0)
    seconds = [generator.uniform(0.02, 0.2) for _ in range(int(count))]
    ranks = [psutil.Process(pid) for pid in on_every_rank(pool, int)]

    def work(job, index):
        time.sleep(job[0][index])
        return os.getpid()

    install(pool, each(work))
    loads = dict.fromkeys([rank.pid for rank in ranks], 0.0)  # as multiples of an equal part
    for index, pid in enumerate(flat(pool.map((seconds, bytes(700_000)), len(seconds)))):
        loads[pid] += seconds[index] * pool.size / sum(seconds)

    def cpu_seconds():
        return [rank.cpu_times().user + rank.cpu_times().system for rank in ranks]

    before = cpu_seconds()
    time.sleep(3)
    idle = max(now - then for now, then in zip(cpu_seconds(), before, strict=True)) / 3
    return {"loads": list(loads.values()), "idle": idle}


# These scenarios open their pools themselves, and run on every rank.


def script():
    """Several pools, one after another, as a user's script would open them. Every rank reports."""
    from mpi4py import MPI

    lock = threading.Lock()  # It makes the work function impossible to pickle.

    def run(name, comm=None, error=None):
        work = each(lambda job, index: (name, index, lock.locked()), sleep=0.005)
        with open_pool(comm=comm) as pool:
            if not pool.is_master:
                return pool.serve(work)
            pool.install(work, send=False)
            pool.result = [pool.size, flat(pool.submit(None, 2).result())]
            if error:
                raise error
        return pool.result

    world = MPI.COMM_WORLD
    report = [run("a"), run("b", world.Split(world.rank // 2))]
    try:
        run("c", error=KeyError("mine"))
    except KeyError as error:
        report.append(error.args[0])
    report += [run("d"), world.allreduce(1)]
    write(f"rank{world.rank}" if world.rank else "master", report)


def early_failure():
    """A rank raises inside its block, before it serves."""
    with open_pool() as pool:
        if launcher_rank() == 1:
            raise KeyError("too early")
        if not pool.is_master:
            pool.serve()
        pool.install(each(lambda job, index: None, sleep=0.01))
        while True:
            pool.map(None, 10)


def own_status():
    """The script has an exit status of its own, and a work function that cannot be pickled, when a rank is stopped."""
    lock = threading.Lock()

    def work(job, index):
        with lock:
            if launcher_rank():
                os.kill(os.getpid(), signal.SIGSTOP)
        return index

    with open_pool() as pool:
        if not pool.is_master:
            pool.serve(each(work))
        pool.install(each(work), send=False)
        write("master", flat(pool.submit(None, 5).result()))
    sys.exit(3)


def logged():
    """One map with the log turned on."""
    configure_logging("debug")
    with open_pool(WORKERS) as pool:
        install(pool, each(lambda job, index: index))
        pool.submit(None, 1).result()


def main(name, *arguments):
    scenario = globals()[name]
    if scenario in (script, early_failure, own_status, logged):
        scenario()
        return
    with open_pool(WORKERS) as pool:
        if pool.is_master:
            write("master", scenario(pool, *arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
