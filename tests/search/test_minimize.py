import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import es_engine as es

ALGORITHMS = ["openai", "ars", "pgpe", "snes", "cma", "sep-cma", "lm-ma-es", "ga"]
EXAMPLES = Path(__file__).parents[2] / "examples"
X0 = np.zeros(4)


def sphere(x, centre=1.0):
    return ((x - centre) ** 2).sum(axis=-1)


def run(*arguments, ranks=None):
    launcher = [Path(sys.executable).with_name("mpirun"), "-n", str(ranks)] if ranks else []
    return subprocess.run([*launcher, sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def test_rosenbrock_with_a_result_like_scipys():
    calls = []

    def rosenbrock(x):
        calls.append(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
        return calls[-1]

    result = es.minimize(rosenbrock, [0] * 6, sigma=2.0, max_evaluations=1e4, target=1e-8)
    assert (result.success, result.status, result.nfev, result["fun"]) == (True, 0, len(calls), min(calls))
    assert result.fun <= 1e-8
    assert_allclose(result.x, 1, atol=1e-3)
    assert_equal(pickle.loads(pickle.dumps(result)), result)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_budget_holds_and_batches_change_nothing(algorithm):
    options = {"algorithm": algorithm, "population": 10, "max_evaluations": 205, "args": (0.3,)}
    result = es.minimize(sphere, X0, **options)
    assert (result.nfev, result.nit, result.status, result.success) == (200, 20, 1, False)
    assert result.fun == sphere(result.x, 0.3) < 0.1
    assert_equal(es.minimize(sphere, X0, batched=True, **options), result)
    sizes = set()
    assert_equal(es.minimize(lambda x, c: sizes.add(len(x)) or sphere(x, c), X0, batch_size=4, **options), result)
    assert sizes == {4, 2}


def test_restarts_are_on_by_default():
    restarted, single = (es.minimize(sphere, [0, 0], max_evaluations=5000, **each) for each in ({}, {"restarts": 0}))
    assert restarted.success
    assert "restart" in restarted.message
    assert (single.success, single.status) == (True, 0)
    assert single.message.startswith("steps converged")
    missed = es.minimize(sphere, [0, 0], restarts=0, target=-1)
    assert (missed.success, missed.status) == (False, 3)


def test_hopeless_functions_end_without_success():
    with pytest.warns(RuntimeWarning, match="NaN"):
        result = es.minimize(lambda x: np.nan, X0)
    assert_equal((result.success, result.nit, result.x, result.fun), (False, 10, X0, np.nan))
    assert not es.minimize(lambda x: np.inf, X0, restarts=0).success
    unbounded = es.minimize(np.sum, X0)
    assert (unbounded.success, unbounded.message.split(":")[0]) == (False, "divergence")


@pytest.mark.parametrize(("reason", "status"), [("failed: the solver broke", 3), ("good enough: it is", 0)])
def test_a_subclass_gives_its_own_reason_to_stop(reason, status):
    class Impatient(es.SNES):
        def stop(self):
            return [reason] if self.generation else []

    result = es.minimize(sphere, X0, algorithm=Impatient)
    assert (result.status, result.message, result.nit) == (status, reason, 1)


def test_a_callback_sees_every_generation_and_can_stop(capsys):
    seen = []
    result = es.minimize(
        sphere, X0, callback=lambda each: seen.append(each.generation) or len(seen) == 3, progress=True
    )
    assert (seen, result.nit, result.status) == ([1, 2, 3], 3, 2)
    assert "24 evaluations, best" in capsys.readouterr().err
    assert es.minimize(sphere, X0, callback=lambda _: next(iter([]))).nit == 1


@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration, KeyboardInterrupt])
@pytest.mark.parametrize("algorithm", ["openai", "snes", "cma", f"{EXAMPLES}/own_optimizer.py:CrossEntropy"])
def test_an_error_reaches_the_caller_and_the_checkpoint_resumes(algorithm, error, tmp_path):
    options, calls = {"algorithm": algorithm, "population": 8, "max_generations": 10}, []

    def flaky(x):
        calls.append(x)
        if len(calls) == 36:
            raise error
        return sphere(x)

    path = tmp_path / "new" / "search.h5"
    with pytest.raises(error):
        es.minimize(flaky, X0, checkpoint=path, **options)
    assert es.load_optimizer(path).generation == 4
    for _ in range(2):  # the second finds it finished
        assert_equal(es.minimize(flaky, X0, checkpoint=path, **options), es.minimize(sphere, X0, **options))
    assert len(calls) == 36 + 6 * 8


def test_a_checkpoint_is_written_as_it_goes_and_belongs_to_one_search(tmp_path):
    path, saved = tmp_path / "search.h5", []

    def look(_):
        saved.append(es.load_optimizer(path).generation)

    es.minimize(sphere, X0, max_generations=3, checkpoint=path, checkpoint_every=0, callback=look)
    assert saved == [1, 2, 3]
    for name, value in {"sigma": 2, "seed": 1, "algorithm": "snes", "x0": X0 + 1, "bounds": (-5, 5)}.items():
        with pytest.raises(es.UsageError, match=f"another {name}[; ]"):
            es.minimize(sphere, **{"x0": X0, name: value}, checkpoint=path)
    assert_equal(
        es.minimize(sphere, X0, max_generations=6, checkpoint=path), es.minimize(sphere, X0, max_generations=6)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"f": 3}, "must be functions"),
        ({"f": lambda x: None}, "f must return one number"),
        ({"f": lambda x: x}, "f must return one number"),
        ({"f": lambda x: [1, [2]]}, "f must return one number"),
        ({"f": np.sum, "batched": True}, "must return 8 values"),
        ({"algorithm": "ns-es"}, "es-train"),
        ({"direction": "max"}, "-f"),
        ({"max_evaluations": 7}, "a generation takes 8"),
        ({"max_generations": 0}, "max_generations"),
        ({"target": np.nan}, "target"),
        ({"batch_size": 0}, "batch_size"),
        ({"checkpoint": 3}, "checkpoint"),
        ({"sigma0": 1}, "did you mean 'sigma'"),
        ({"max_evals": 100}, "did you mean 'max_evaluations'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(es.UsageError, match=message):
        es.minimize(**{"f": sphere, "x0": X0} | arguments)


RANKS = """
import json, sys, time
import numpy as np
import es_engine as es
from mpi4py import MPI

world, calls = MPI.COMM_WORLD, 0

def f(x):
    global calls
    calls += 1
    time.sleep(0.002)
    return ((x - 1) ** 2).sum()

def search(**options):
    return es.minimize(f, np.zeros(4), population=16, max_generations=10, **options).x.tolist()

found = [search(algorithm="cma"), search(algorithm="openai"), calls]
found.append(search(seed=world.rank % 2, comm=world.Split(world.rank % 2)))
found = world.gather(found)
if found:
    print(json.dumps(found))
"""


def test_ranks_share_the_work_and_all_get_the_same_answer():
    def search(**options):
        return es.minimize(sphere, X0, population=16, max_generations=10, **options).x.tolist()

    done = run("-c", RANKS, ranks=3)
    assert done.returncode == 0, done.stderr
    ranks = json.loads(done.stdout)
    assert len(ranks) == 3
    for rank, (cma, openai, calls, split) in enumerate(ranks):
        assert (cma, openai, split) == (search(), search(algorithm="openai"), search(seed=rank % 2))
        assert 0 < calls < 320


def test_an_error_under_mpirun_ends_the_job():
    done = run("-c", "import es_engine as es; es.minimize(lambda x: 1 // 0, [0, 0])", ranks=2)
    assert done.returncode != 0
    assert "ZeroDivisionError" in done.stderr


def test_local_workers_give_the_same_answer():
    options = {"f": lambda x: (x**2).sum(), "x0": X0 + 1, "max_generations": 5}
    assert_equal(es.minimize(**options, workers=2), es.minimize(**options))


def test_the_examples():
    alone = run(EXAMPLES / "minimize_mpi.py").stdout
    assert "[2.  0.3 4.  1. ]" in alone
    assert run(EXAMPLES / "minimize_mpi.py", ranks=2).stdout == 2 * alone
    assert "x = [3. 3. 3. 3. 3.]" in run(EXAMPLES / "own_optimizer.py").stdout
