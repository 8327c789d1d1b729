"""Programs that the tests run on several ranks: `python scenarios.py NAME [ARGUMENT...]`, in an empty folder.

A scenario runs on the master, and what it returns is written to master.json.
"""

import json
import os
import random
import signal
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from es_engine.cluster import LostItemError, RankError, launcher_rank, open_pool, shared_array
from es_engine.errors import UsageError

WORKERS = int(os.environ.get("SCENARIO_WORKERS", 0)) or None


class Stop(BaseException):
    pass


def stop(number, frame):
    raise Stop


def write(name, value):
    Path(f"{name}.part").write_text(json.dumps(value))
    os.replace(f"{name}.part", f"{name}.json")


def first_time(name):
    try:
        os.mkdir(name)
    except FileExistsError:
        return False
    return True


def flat(parts):
    return [value for part in parts for value in part]


def each(function):
    """The worker that calls `function(snapshot, index)` for each item."""
    return lambda snapshot, start, stop: [function(snapshot, index) for index in range(start, stop)]


def install(pool, worker):
    """Install, and wait until every rank can work."""
    pool.install(worker)
    while (usage := pool.usage()).ranks_ready + usage.ranks_lost < pool.size:
        time.sleep(0.01)


def on_every_rank(pool, function):
    """What `function()` gives on each rank, by process id."""
    install(pool, each(lambda _, index: (time.sleep(0.02), os.getpid(), function())[1:]))
    found = {}
    while len(found) < pool.size - pool.usage().ranks_lost:
        found |= dict(flat(pool.map(None, pool.size)))
    return found


def raised(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except (UsageError, RankError, LostItemError) as error:
        return f"{type(error).__name__}: {error}"
    return None


def maps(pool):
    def work(snapshot, start, stop):
        time.sleep(0.002 * (stop - start))
        return os.getpid(), start, stop, sum(snapshot)

    install(pool, work)
    sizes = [10, 700_000, 5_000, 700_000]
    ranges = [pool.map(bytes([fill]) * size, 101, grain=2) for fill, size in enumerate(sizes, 1)]
    handles = [pool.submit(bytes([fill]) * 50_000, 20) for fill in (1, 2, 3)]
    unwanted = pool.submit(b"", 100_000)
    unwanted.cancel()
    while not handles[0].done():
        time.sleep(0.01)
    report = {
        "ranks_per_node": pool.ranks_per_node,
        "master": os.getpid(),
        "ranges": ranges,
        "submitted": [handle.result() for handle in handles],
        "cancelled": raised(unwanted.result),
        "empty": pool.map(b"", 0),
        "unsendable": raised(pool.map, threading.Lock(), 5),
        "usage": vars(pool.usage()),
    }
    install(pool, each(lambda _, index: bytes([index]) * 2_000_000))
    report["large"] = [sum(value) // 2_000_000 for value in flat(pool.submit(None, 6).result())]
    report["nested"] = list(on_every_rank(pool, nested_size).values())
    return report


def nested_size():
    with open_pool() as inner:
        return inner.size


def traffic(pool):
    """The long messages that leave the master for a large snapshot, and the messages of tiny maps.

    Each is the least of several tries, as a loaded machine may hold up the rank that posts a snapshot, or a tiny item.
    """
    import pickle

    sent, send = [], pool._link.send
    pool._link.send = lambda rank, message: (sent.append(len(pickle.dumps(message))), send(rank, message))
    install(pool, each(lambda snapshot, index: time.sleep(snapshot[0]) or os.getpid()))
    long, tiny = [], []
    while len(long) < 3:
        sent.clear()
        if len(set(flat(pool.map((0.02, bytes(700_000)), 30)))) == pool.size:
            long.append(sum(size > 700_000 for size in sent))
    install(pool, lambda snapshot, start, stop: None)
    for _ in range(10):
        sent.clear()
        for _ in range(20):
            pool.map(None, 50)
        tiny.append(len(sent))
    return {"long": min(long), "tiny": min(tiny)}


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


def sharing(pool, fatal=""):
    recipe = Counting(1 << 21, os.getpid(), bool(fatal))
    pool.share(recipe)

    def look():
        array = shared_array(recipe)
        lines = Path("/proc/self/maps").read_text().splitlines()
        inode = next(line.split()[4] for line in lines if line.startswith(f"{array.ctypes.data:x}-"))
        return array.sum(), array.flags.writeable, inode

    report = {"views": list(on_every_rank(pool, look).values())}
    arena = pool._link.memory.descriptors[1]
    report["held"] = os.fstat(arena).st_blocks * 512
    pool.unshare(recipe)
    on_every_rank(pool, int)
    return report | {"left": os.fstat(arena).st_blocks * 512}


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

        def __call__(self, snapshot, start, stop):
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
    master = os.getpid()

    def work(_, index):
        if os.getpid() != master and first_time("raised"):
            time.sleep(0.2)
            error = ZeroDivisionError("no luck")
            error.add_note("episode seed 77")
            raise error
        time.sleep(1000)

    install(pool, each(work))
    pool.map(None, 10)


def fault(pool, kind, ending=""):
    """The first other rank to get an item of the second map is stopped, killed, hung or merely slow."""
    master = os.getpid()

    def work(generation, index):
        time.sleep(0.005)
        if generation == 1 and os.getpid() != master and first_time("struck"):
            if kind == "hang":
                time.sleep(1000)
            elif kind == "relay":
                os.kill(pool_pids[0], signal.SIGKILL)
            else:
                os.kill(os.getpid(), getattr(signal, kind))
        return generation * 100 + index

    if kind == "relay":
        import psutil

        ranks = [child for child in psutil.Process().children(True) if child.environ().get("PMI_RANK") == "0"]
        pool_pids = [rank.pid for rank in ranks if not rank.children()]
    install(pool, each(work))
    values = []
    for generation in range(3):
        values += flat(pool.map(generation, 100))
    report = {"values": values, "lost": pool.usage().ranks_lost, "usr1": pool.usr1_means_fault}
    if ending:
        write("master", report)
        sys.exit(int(ending))
    return report


def slow(pool):
    """An item holds the GIL for longer than a rank may be silent."""
    import ctypes

    def work(seconds, index):
        ctypes.PyDLL(None).usleep(int(seconds * 1e6) if index == 0 else 1000)
        return index

    install(pool, each(work))
    pool.map(0.001, 10)
    return flat(pool.submit(4.0, 10, lost=lambda index: ["lost"]).result())


def poison(pool, how):
    """Items that kill or freeze whatever runs them. The first goes to the master, unless the map is submitted."""
    import ctypes

    def work(bad, index):
        if index in bad:
            ctypes.PyDLL(None).sleep(1000) if how == "freeze" else os.kill(os.getpid(), signal.SIGKILL)
        return index

    install(pool, each(work))
    pool.map((), 40)
    if how == "strict":
        outcome = raised(pool.submit((7,), 40).result)
    else:
        outcome = flat(pool.map((0, 39), 40, lost=lambda index: [None], timeout=0.2 if how == "freeze" else None))
    return {"outcome": outcome, "lost": pool.usage().ranks_lost, "after": flat(pool.map((), 5))}


def timeouts(pool):
    install(pool, each(lambda bad, index: time.sleep(1000 if index in bad else 0.001) or index))
    pool.map((), 40)
    values = flat(pool.submit((3, 30), 40, lost=lambda index: [None], timeout=0.5).result())
    error = raised(pool.submit((0,), 1, timeout=0.2).result)
    return {"values": values, "error": error, "ranks": len(on_every_rank(pool, int))}


def interruptions(pool):
    """A signal handler raises at random moments of many maps."""
    install(pool, each(lambda base, index: time.sleep(0.0002) or base[0] + index))
    signal.signal(signal.SIGALRM, stop)
    generator = random.Random(0)
    stops = 0
    for base in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, generator.uniform(1e-5, 4e-3))
            assert flat(pool.map((base, bytes(10_000)), 30)) == list(range(base, base + 30))
            signal.setitimer(signal.ITIMER_REAL, 0)
        except Stop:
            stops += 1
    return {"stops": stops, "after": flat(pool.map((5,), 30))}


def endless(pool, deaf=""):
    """Work that never ends, until a signal makes the master exit with 75. A deaf item cannot be interrupted."""

    def work(master, index):
        if deaf and os.getpid() != master:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
        Path(f"{os.getpid()}.busy").touch()
        time.sleep(1000)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, stop)
    install(pool, each(work))
    write("pid", os.getpid())
    try:
        pool.map(os.getpid(), 10)
    except Stop:
        time.sleep(0.2)
        write("master", pool.usage().ranks_lost)
        sys.exit(75)


def exiting(pool, status):
    print("last words")
    sys.exit(int(status))


def sleeping(pool, count):
    """The speed-up on items that sleep, and what an idle rank costs."""
    import psutil

    generator = random.Random(0)
    seconds = [generator.uniform(0.02, 0.2) for _ in range(int(count))]
    ranks = [psutil.Process(pid) for pid in on_every_rank(pool, int)]
    install(pool, each(lambda snapshot, index: time.sleep(snapshot[0][index])))
    began = time.monotonic()
    for _ in range(2):
        pool.map((seconds, bytes(700_000)), len(seconds))
    efficiency = 2 * sum(seconds) / pool.size / (time.monotonic() - began)
    before = [sum(rank.cpu_times()[:2]) for rank in ranks]
    time.sleep(3)
    idle = max(sum(rank.cpu_times()[:2]) - used for rank, used in zip(ranks, before, strict=True)) / 3
    return {"efficiency": efficiency, "idle": idle}


def script():
    """Several pools, one after another, as a user's script would open them. Every rank reports."""
    from mpi4py import MPI

    def run(name, comm=None, error=None):
        worker = each(lambda _, index: time.sleep(0.005) or (name, index, lock.locked()))
        with open_pool(comm=comm) as pool:
            if not pool.is_master:
                return pool.serve(worker)
            pool.install(worker, send=False)
            pool.result = [pool.size, flat(pool.submit(None, 2).result())]
            if error:
                raise error
        return pool.result

    lock = threading.Lock()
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
        pool.install(each(lambda _, index: time.sleep(0.01)))
        while True:
            pool.map(None, 10)


def own_status():
    """The script has an exit status of its own, and a worker that must not be pickled, when a rank is stopped."""
    lock = threading.Lock()
    worker = each(lambda master, index: os.kill(os.getpid(), signal.SIGSTOP) if launched != master == 0 else index)
    launched = launcher_rank()
    with open_pool() as pool:
        if not pool.is_master:
            pool.serve(worker)
        pool.install(lambda *arguments: lock and worker(*arguments), send=False)
        write("master", flat(pool.submit(0, 5).result()))
    sys.exit(3)


def main(name, *arguments):
    if name in ("script", "early_failure", "own_status"):
        return globals()[name]()
    with open_pool(WORKERS) as pool:
        if not pool.is_master:
            return pool.serve()
        write("master", globals()[name](pool, *arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
