"""No finished call of `minimize` is lost or made twice, and its table does not depend on the ranks."""

import collections
import csv
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import es_engine as es

SCRIPT = """
import ctypes, json, os, sys, time
import es_engine as es

def f(x):
    with open("started.log", "a") as log:
        print(x, file=log)
    if x["n"] == 3:
        raise ValueError("=three")
    if os.path.exists("slow"):
        time.sleep(0.3 * x["a"])
    if x["a"] == 0.125:
        eval(os.environ.get("SPECIAL", "0"))
    with open("finished.log", "a") as log:
        print(x, file=log)
    return (x["a"] - 0.3) ** 2 + x["n"] + (x["c"] == "+b"), 0.5 - x["a"]

space = {"a": es.Real(0, 1), "n": es.Integer(0, 5), "c": es.Choice("a, \\"b\\"", "+b")}
keywords = {"constraints": 1, "on_error": "fail", "population": 8, "max_evaluations": 48} | json.loads(sys.argv[1])
es.minimize(f, space, **keywords)
"""


def table(folder):
    """Without the column that depends on the clock."""
    with open(f"{folder}/evaluations.csv", newline="") as file:
        return [row | {"seconds": None} for row in csv.DictReader(file)]


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


@pytest.fixture
def fit(launch):
    Path("fit.py").write_text(SCRIPT)

    def start(ranks=1, variables=None, **keywords):
        how = "alone" if ranks == 1 else "mpirun"
        return launch([sys.executable, "fit.py", json.dumps(keywords)], ranks=ranks, how=how, variables=variables)

    return start


@pytest.mark.parametrize("overlap", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_a_killed_search_repeats_no_finished_call_and_has_the_same_table(fit, overlap):
    assert fit(out="whole", overlap=overlap).finish() == 0
    Path("finished.log").unlink()
    Path("slow").touch()
    recorded = 0
    for ranks, calls in [(1, 3), (3, 20)]:  # in the first generation, and after the last checkpoint
        job = fit(ranks, out="parts", overlap=overlap)
        job.wait_until(lambda calls=calls: len(lines("parts/evaluations.csv")) > calls)
        job.kill()
        recorded = len(lines("parts/evaluations.jsonl"))
    Path("slow").unlink()
    Path("started.log").unlink()
    with open("parts/evaluations.jsonl", "a") as journal:
        journal.write('{"evaluation": 4')
    Path("parts/evaluations.csv").write_text("saved;by;a;spreadsheet")

    assert fit(out="parts", overlap=overlap, workers=2).finish() == 0
    assert len(lines("started.log")) == 48 - recorded
    rows = table("parts")
    assert rows == table("whole")
    assert [row["evaluation"] for row in rows] == [str(number) for number in range(1, 49)]
    assert {row["c"] for row in rows} == {'a, "b"', "'+b"}
    assert {(row["status"], row["reason"]) for row in rows} == {("ok", ""), ("error", "ValueError: =three")}
    assert all(row["feasible"] == str(row["status"] == "ok" and float(row["a"]) >= 0.5).lower() for row in rows)


def test_a_checkpoint_file_keeps_slow_calls_beside_it_until_it_has_them(fit):
    Path("slow").touch()
    job = fit(checkpoint="fit.h5", max_evaluations=8)
    job.wait_until(lambda: len(lines("fit.h5.evaluations.jsonl")) >= 2)
    job.process.send_signal(signal.SIGTERM)
    assert job.finish() == 75
    assert fit(checkpoint="fit.h5", max_evaluations=8).finish() == 0
    assert max(collections.Counter(lines("finished.log")).values()) == 1
    assert not Path("fit.h5.evaluations.jsonl").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("special", "allowed", "starts"),
    [("time.sleep(6)", False, 1), ("ctypes.PyDLL(None).sleep(6)", False, 1), ("time.sleep(6)", True, 2)],
    ids=["slow", "holding the GIL", "allowed"],
)
def test_a_slow_call_is_started_once_unless_the_user_allows_more(fit, special, allowed, starts):
    points = [{"a": a, "n": 1, "c": "+b"} for a in np.linspace(0.5, 1, 9).tolist()]
    points.append({"a": 0.125, "n": 1, "c": "+b"})  # in the third generation, when the workers are ready
    Path("slow").touch()
    variables = {"SPECIAL": f"os.getsid(0) == os.getpid() and {special}"}
    keywords = {"inject": points, "repeat_slow_calls": allowed, "workers": 3, "overlap": 1, "out": "run"}
    for _ in range(5 if allowed else 1):  # The isolated worker may get the call, and its calls are never repeated.
        Path("started.log").unlink(missing_ok=True)
        assert fit(variables=variables, overwrite=True, **keywords).finish() == 0
        found = sum("0.125," in line for line in lines("started.log"))
        if found > 1:
            break
    assert found == starts


def test_with_overlap_every_call_that_began_is_counted_and_a_budget_holds():
    calls = []

    def f(x):
        calls.append(x)
        return x @ x

    result = es.minimize(f, [1, 1], overlap=2, target=1e-3, out="target")
    assert result.success
    assert len(calls) == result.nfev == len(table("target"))
    calls.clear()
    assert es.minimize(f, [1, 1], overlap=2, population=6, max_evaluations=20).nfev == len(calls) == 18


def test_an_exception_loses_no_call_and_a_mended_function_begins_again():
    calls = []

    def make(offset):
        def f(x):
            calls.append(x)
            if len(calls) == 5:
                raise OSError("the licence server is down")
            return x @ x + offset

        return f

    for name, offset, total in [("same", 0, 7), ("other", 1, 5 + 4 + 6)]:  # Four calls show that f has changed.
        calls.clear()
        with pytest.raises(OSError, match="licence"):
            es.minimize(make(0), [1, 1], max_generations=1, out=name)
        result = es.minimize(make(offset), [1, 1], max_generations=1, out=name)
        assert len(calls) == total
        assert result.fun == result.x @ result.x + offset


def test_overwrite_sets_the_table_aside_and_a_search_may_do_without_one():
    es.minimize(sum, [0, 0], max_generations=2, out="run")
    es.minimize(sum, [0, 0], max_generations=1, out="run", overwrite=True)
    assert (len(table("run/set-aside/1")), len(table("run"))) == (12, 6)
    es.minimize(sum, [0, 0], max_generations=1, out="bare", record_calls=False)
    assert not [name for name in os.listdir("bare") if name.startswith("evaluations")]


def test_another_space_or_overlap_is_refused():
    es.minimize(len, {"a": es.Real(0, 1)}, max_generations=1, out="run")
    with pytest.raises(es.UsageError, match="another space of parameters"):
        es.minimize(len, {"a": es.Real(0, 2)}, out="run")
    with pytest.raises(es.UsageError, match="another overlap"):
        es.minimize(len, {"a": es.Real(0, 1)}, overlap=1, out="run")


def test_a_batch_of_a_space_is_a_dict_of_arrays_and_a_name_may_be_a_columns():
    def f(batch):
        assert (batch["value"].dtype, batch["n"].dtype.kind, batch["c"].dtype.kind) == (float, "i", "U")
        return batch["value"] + batch["n"] + (batch["c"] == "a")

    space = {"value": es.Real(0, 1), "n": es.Integer(0, 3), "c": es.Choice("a", "b")}
    result = es.minimize(f, space, batched=True, target=1e-6, out="run")
    assert (result.x["n"], result.x["c"]) == (0, "b")
    assert min(float(row["value"]) for row in table("run")) == result.fun
    assert str(result.x["value"]) in [row["parameter.value"] for row in table("run")]


def test_other_objects_as_choices_are_refused():
    def fit(*factors):
        space = {"scale": es.Choice(*[lambda a, factor=factor: factor * a for factor in factors]), "a": es.Real(1, 2)}
        return es.minimize(lambda x: x["scale"](x["a"]), space, max_generations=2, out="run")

    fit(1, 2)
    with pytest.raises(es.UsageError, match="no longer gives the values"):
        fit(30, 40)
