"""Child processes get what the script has set, and MPI ranks compare their calls."""

import json
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from es_engine.cluster.script.record import hashes_of

MODEL = """
import dataclasses, functools, os, tempfile, threading
import numpy as np
import config
from config import LIMIT

GOAL = 0.0
DATA = np.zeros(100_000)
OPTIONS = {"weight": 1, "unused": 2}
DOUBLED = 2 * config.LIMIT
LOG = open(os.devnull, "w")
SCRATCH = tempfile.mkdtemp(dir=".")
PID = os.getpid()
CONNECTION = None
loaded_by = None

class Untouched:
    def __reduce__(self):
        return print, ("a value that the import makes was sent", np.ones(100_000))

UNTOUCHED = Untouched()

class Proxy:
    def __getattribute__(self, name):
        raise RuntimeError("there is no request")

REQUEST = Proxy()

class Body:
    mass = 1.0
    def force(self):
        return 1

@dataclasses.dataclass
class Simulator:
    gain: float = 1.0
    lock: object = dataclasses.field(default_factory=threading.Lock)

SIMULATOR = Simulator()

def cost(scale=1):
    return scale * GOAL

def penalty():
    return 1

def configure(offset):
    global OFFSET
    OFFSET = offset

def load():
    global is_loaded, loaded_by
    is_loaded, loaded_by = True, hex(os.getpid())

is_loaded = False

def report():
    if not is_loaded:
        load()
    shared = [GOAL, DATA.sum(), OPTIONS, LIMIT, DOUBLED, config.LIMIT, Body.mass, Body().force(), SIMULATOR.gain]
    shared += [cost(), penalty(), OFFSET, os.environ["UNITS"]]
    return shared, [SCRATCH, PID, loaded_by]
"""

SCRIPT = """
import functools, json, os, sys, threading, warnings
from es_engine.cluster import open_master_pool
sys.path.insert(0, "code")
os.environ["UNITS"] = "metres"
import config, model, unrelated
model.GOAL = 0.5
model.DATA[7] = 3
model.OPTIONS["weight"] = 4
del model.OPTIONS["unused"]
config.LIMIT = 9
model.Body.mass = 2.0
model.Body.force = lambda self: 5
model.SIMULATOR.gain = 6.0
old = model.penalty
model.penalty = functools.wraps(old)(lambda: old() + 10)
model.configure(11)
with open(model.__file__) as file:
    source = file.read()
with open(model.__file__, "w") as file:  # The workers must not run this edit, as the script does not.
    file.write(source.replace("scale * GOAL", "-1000"))
%s
own = model.report()
with warnings.catch_warnings(record=True) as caught, open_master_pool(2) as pool:
    pool.install(lambda job, start, stop: (*model.report(), "unrelated" in sys.modules))
    (workers,) = pool.submit(None, 1).result()
with open("master.json", "w") as file:
    json.dump([own, workers, [str(warning.message) for warning in caught]], file)
"""


def run_script(launch, more=""):
    Path("code").mkdir()
    Path("code/model.py").write_text(MODEL)
    Path("code/config.py").write_text("LIMIT = 1")
    Path("code/unrelated.py").write_text("")
    return launch([sys.executable, "-c", SCRIPT % more], how="alone").succeed(120)


def test_a_child_gets_what_the_script_set_and_keeps_what_is_its_own(launch):
    (shared, private), (workers_shared, workers_private, imported_unrelated), warned = run_script(launch)
    assert workers_shared == shared == [0.5, 3, {"weight": 4}, 1, 2, 9, 2, 5, 6, 0.5, 11, 11, "metres"]
    assert [own for own in private if own in workers_private] == []
    assert not imported_unrelated
    assert warned == []


def test_a_value_that_cannot_be_sent_is_named(launch):
    (shared, _), (workers_shared, _, _), (warning,) = run_script(launch, "model.CONNECTION = threading.Lock()")
    assert workers_shared == shared
    assert "model.CONNECTION differs" in warning


LAZY = """
import sqlite3

def connect(started=[]):
    started.append(1)
    return len(started)

class Simulator:
    def __init__(self, substeps=1):
        self.substeps = substeps
        self.client = connect()

client = simulator = finer = rows = database = None
databases = {}

def load(count=1):
    global rows
    rows = count

def start(name):
    global client, simulator, finer, database
    if client is None:
        client = connect()
    if simulator is None:
        simulator = Simulator()
    if finer is None:
        finer = Simulator()
    if rows is None:
        load()
    database = database or sqlite3.connect(":memory:")
    databases[name] = database
    return [len(connect.__defaults__[0]), finer.substeps, rows]
"""


def test_a_child_starts_a_simulator_of_its_own_unless_the_script_chose_it(launch):
    Path("lazy.py").write_text(LAZY)
    script = """
    import json, warnings, lazy
    from es_engine.cluster import open_master_pool
    lazy.finer = lazy.Simulator(8)
    lazy.load(5)
    lazy.start("a")
    with warnings.catch_warnings(record=True) as caught, open_master_pool(2) as pool:
        pool.install(lambda job, start, stop: lazy.start("a"))
        (found,) = pool.submit(None, 1).result()
    with open("master.json", "w") as file:
        json.dump([found, [str(warning.message) for warning in caught]], file)
    """
    found, warned = launch([sys.executable, "-c", textwrap.dedent(script)], how="alone").succeed(120)
    assert found == [2, 8, 5]
    assert warned == []


def test_a_child_gets_the_ids_that_the_script_registered(launch):
    script = """
    import json, threading, gymnasium as gym
    from gymnasium.envs.classic_control import PendulumEnv
    from es_engine.cluster import open_master_pool
    class Moon(PendulumEnv):
        def __init__(self, g=1.0, lock=None):
            super().__init__(g=g)
    gym.register("Class-v0", Moon)
    gym.register("Lambda-v0", lambda: Moon(2.0))
    gym.register("Text-v0", "gymnasium.envs.classic_control:PendulumEnv", kwargs={"g": 3.0})
    gym.register("Main-v0", "__main__:Moon", kwargs={"g": 4.0})
    gym.spec("Pendulum-v1").kwargs["g"] = 5.0
    gym.register("Locked-v0", Moon, kwargs={"lock": threading.Lock()})
    names = ["Class-v0", "Lambda-v0", "Text-v0", "Main-v0", "Pendulum-v1"]
    with open_master_pool(2) as pool:
        pool.install(lambda name, start, stop: gym.make(name).unwrapped.g)
        found = [pool.submit(name, 1).result()[0] for name in names]
        refusal = str(pool.submit("Locked-v0", 1).exception())
    with open("master.json", "w") as file:
        json.dump([found, refusal], file)
    """
    found, refusal = launch([sys.executable, "-c", textwrap.dedent(script)], how="alone").succeed(120)
    assert found == [1, 2, 3, 4, 5]
    assert "registered Locked-v0" in refusal


@pytest.mark.slow
def test_ranks_are_warned_only_if_their_calls_differ(launch):
    script = """
    import json, os, tempfile, time, warnings, numpy as np, es_engine as es
    from mpi4py import MPI
    rank = MPI.COMM_WORLD.rank
    calls = []
    rng = np.random.default_rng()
    log = open(f"log{rank}", "w")
    scratch = tempfile.mkdtemp(dir=".")
    def f(x, goal=0):
        open(os.path.join(scratch, "input"), "w").close()
        calls.append(x)
        time.sleep(0.002)
        log.write(str(x))
        return x @ x + goal + rng.normal()
    def closure(data):
        return lambda x: x @ x + data
    def fit(f=f, x0=(1, 1), **keywords):
        es.minimize(f, x0, max_generations=3, **keywords)
    def late():
        time.sleep(4 * rank)
        fit(sigma=1 + rank)
    cases = {
        "first": fit,
        "again": lambda: fit(progress=False, callback=None if rank else print),
        "apart": lambda: fit(args=(rank,), comm=MPI.COMM_SELF),
        "x0": lambda: fit(x0=[rank, 1]),
        "args": lambda: fit(args=(rank,)),
        "data": lambda: fit(closure(rank)),
        "f": lambda: fit([np.sum, np.max][rank]),
        "which arguments are given": lambda: fit(**{"sigma": 1} if rank else {}),
        "sigma": late,
        "seed, out": lambda: es.train("CartPole-v1", generations=1, seed=rank, out=f"run{rank}", quiet=True),
    }
    warned = {}
    for name, case in cases.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            case()
        warned[name] = [str(warning.message) for warning in caught]
    with open(f"rank{rank}.json", "w") as file:
        json.dump(warned, file)
    """
    job = launch([sys.executable, "-c", textwrap.dedent(script)], ranks=2)
    assert job.finish(200) == 0, job.output
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2))
    for name in ("first", "again", "apart"):
        assert first.pop(name) + second[name] == []
    for name, warned in first.items():
        (warning,) = warned + second[name]
        assert f"differ in {name}" in warning
        assert "comm=MPI.COMM_SELF" in warning


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: np.arange(6.0).reshape(2, 3).T, np.arange(6.0).reshape(3, 2)),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0])),
        (lambda: np.array(["2020"], "datetime64[Y]"), np.array(["2021"], "datetime64[Y]")),
        (lambda: [0.5] * 20_000, [0.5] * 19_999 + [1.5]),
        (lambda: {"a": {1, 2}, "b": Path("x")}, {"a": {1, 2}, "b": Path("y")}),
        (lambda: [[1], 2], [[1, 2]]),
        (lambda: np.float32(1), np.float32(2)),
    ],
)
def test_only_equal_values_have_equal_hashes(make, other):
    assert hashes_of(make()) == hashes_of(make()) != hashes_of(other)


def test_a_hash_ends_on_a_value_that_contains_itself():
    class Node:
        pass

    nodes = [Node() for _ in range(50)]
    for node in nodes:
        node.neighbours = nodes
    before = hashes_of(nodes)
    nodes[3].weight = 1
    assert hashes_of(nodes) != before
