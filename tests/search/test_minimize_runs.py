"""What `minimize` has from the loop that it shares with `train`: the run folder, stops, the lock and isolation."""

import ast
import os
import re
import signal
import sys
import threading
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import es_engine as es

# Many of these tests resume with the plain sphere, after a variant of it has caused a stop.
pytestmark = pytest.mark.filterwarnings("ignore:.* f has its old values")


def sphere(x):
    return float(((x - 1) ** 2).sum())


def minimize(f=sphere, **keywords):
    return es.minimize(f, np.zeros(4), **{"population": 8, "max_generations": 10} | keywords)


def sphere_that(action, at_call):
    """The sphere, which does something else once."""
    calls = []

    def f(x):
        calls.append(x)
        if len(calls) == at_call:
            action()
        return sphere(x)

    return f


def test_the_run_folder_has_the_config_the_metrics_and_the_checkpoint():
    values = []
    result = minimize(lambda x: values.append(sphere(x)) or values[-1], out="run", sigma=0.5)
    assert_equal(result, minimize(sigma=0.5))
    files = {"checkpoint.h5", "checkpoint.previous.h5", "code", "config.toml", "metrics.jsonl"}
    assert set(os.listdir("run")) == files | {"evaluations.csv", "evaluations.jsonl"}
    config = tomllib.loads(Path("run/config.toml").read_text())
    assert (config["kind"], config["max_generations"], config["optimizer"]["sigma"]) == ("minimize", 10, 0.5)
    assert es.load_optimizer("run/checkpoint.h5").best_fitness == result.fun

    lines = es.load_metrics("run")
    by_generation = np.reshape(values, (10, 8))
    assert [line["evaluations"] for line in lines] == list(range(8, 81, 8))
    assert [line["value_max"] for line in lines] == by_generation.max(axis=1).tolist()
    assert [line["value_best"] for line in lines] == np.minimum.accumulate(by_generation.min(axis=1)).tolist()


def test_the_config_says_where_each_value_came_from():
    minimize(out="run", sigma=0.5, bounds=(-2, 2))
    es.minimize(sphere, np.zeros(4), out="run", sigma=0.5, target=1.0)
    lines = Path("run/config.toml").read_text().splitlines()
    expected = [
        'algorithm = "CMAES"  # default',
        "max_evaluations = 40000  # default",
        "target = 1.0  # argument",
        "sigma = 0.5  # argument",
        "bounds = [-2.0, 2.0]  # checkpoint",
        "restarts = 9  # default",
    ]
    assert [line for line in expected if line not in lines] == []


def test_the_last_checkpoint_has_what_the_callback_changed():
    def halve_sigma(optimizer):
        optimizer.sigma /= 2

    options = {"callback": halve_sigma, "algorithm": "openai"}
    minimize(checkpoint="search.h5", checkpoint_every=0, max_generations=3, **options)
    assert es.load_optimizer("search.h5").sigma == 0.1 / 8
    assert_equal(minimize(checkpoint="search.h5", **options), minimize(**options))


def test_a_run_folder_resumes_even_from_a_damaged_checkpoint():
    minimize(out="run", max_generations=6)
    Path("run/checkpoint.h5").write_bytes(b"")
    with pytest.warns(RuntimeWarning, match="the checkpoint before it"):
        assert_equal(minimize(out="run"), minimize())
    lines = es.load_metrics("run")
    assert [(line["generation"], line["evaluations"]) for line in lines] == [(k, 8 * k) for k in range(1, 11)]
    assert (np.diff([line["wall_time"] for line in lines]) >= 0).all()


def test_train_and_minimize_keep_out_of_each_others_folders():
    es.train("CartPole-v1", generations=1, out="policy", quiet=True)
    minimize(out="function")
    before = {path: path.read_bytes() for path in Path().glob("*/*.*")}
    with pytest.raises(es.UsageError, match="kind 'checkpoint'"):
        minimize(out="policy")
    with pytest.raises(es.UsageError, match="kind 'optimizer'"):
        es.train("CartPole-v1", out="function", quiet=True)
    assert {path: path.read_bytes() for path in Path().glob("*/*.*")} == before


def test_callbacks_have_the_same_events_as_in_train():
    events = []

    class Recorder(es.Callback):
        def on_start(self, run):
            events.append(f"start {run.generation}")

        def on_generation(self, run):
            events.append(f"generation {run.latest['generation']}")
            assert run.latest["value_best"] == run.optimizer.best_fitness
            assert len(run.metrics) == run.generation
            if run.generation == 2:
                run.stop()

        def on_checkpoint(self, run):
            events.append(f"checkpoint {run.generation}")

        def on_end(self, run):
            events.append(run.reason)

    assert minimize(out="run", callbacks=Recorder()).status == 2
    assert ", ".join(events) == (
        "start 0, checkpoint 0, generation 1, checkpoint 1, generation 2, checkpoint 2, stopped by a callback"
    )


def test_callbacks_need_no_folder():
    evaluations = []
    minimize(callbacks=lambda run: evaluations.append(run.latest["evaluations"]))
    assert evaluations == list(range(8, 81, 8))
    with pytest.raises(es.UsageError, match="no run folder"):
        minimize(callbacks=lambda run: run.metrics)
    assert os.listdir() == []


@pytest.mark.parametrize("place", [{"out": "run"}, {"checkpoint": "run/checkpoint.h5"}])
@pytest.mark.parametrize(
    ("number", "error"),
    [(signal.SIGTERM, SystemExit), (signal.SIGUSR1, SystemExit), (signal.SIGINT, KeyboardInterrupt)],
)
def test_a_signal_saves_the_finished_generations(place, number, error):
    handler = signal.getsignal(number)
    with pytest.raises(error) as caught:
        minimize(sphere_that(lambda: signal.raise_signal(number), at_call=36), **place)
    assert getattr(caught.value, "code", 75) == 75
    assert signal.getsignal(number) == handler
    assert es.load_optimizer("run/checkpoint.h5").generation == 4
    assert_equal(minimize(**place), minimize())


@pytest.mark.parametrize(("name", "error"), [("SIGINT", "KeyboardInterrupt"), ("SIGTERM", "SystemExit")])
def test_under_mpirun_a_signal_ends_the_call_on_every_rank(launch, name, error):
    script = (
        "import signal, es_engine as es\n"
        f"stop = lambda run: signal.raise_signal(signal.{name})\n"
        "try:\n"
        "    es.minimize(lambda x: x @ x, [1, 1], out='run', callbacks=stop)\n"
        "except BaseException as error:\n"
        "    print(type(error).__name__)\n"
    )
    job = launch([sys.executable, "-c", script], ranks=2)
    assert job.finish() == 0
    assert job.output.count(error) == 2


def test_a_signal_handler_of_the_callers_stays_in_charge():
    received = []
    previous = signal.signal(signal.SIGUSR1, lambda *_: received.append(True))
    try:
        result = minimize(sphere_that(lambda: signal.raise_signal(signal.SIGUSR1), at_call=36), checkpoint="search.h5")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert (received, result.nit) == ([True], 10)


def test_the_time_limit_ends_a_call_and_returns_the_best_so_far():
    result = minimize(sphere_that(lambda: time.sleep(300), at_call=20), max_time="3s")
    assert (result.nit, result.status, result.message) == (2, 1, "stopped by the time limit")
    assert result.fun == minimize(max_generations=2).fun


def test_the_time_limit_works_in_another_thread():
    results = []
    endless = {"algorithm": "openai", "max_generations": 10**9, "max_time": 0.2}
    thread = threading.Thread(target=lambda: results.append(minimize(**endless)), daemon=True)
    thread.start()
    thread.join(60)
    assert results[0].message == "stopped by the time limit"


def test_the_timeout_works_in_another_thread():
    results = []
    f = faulty(FAULTS["longer than timeout"])
    thread = threading.Thread(target=lambda: results.append(minimize(f, on_error="fail", timeout=1)), daemon=True)
    with pytest.warns(RuntimeWarning, match="longer than timeout"):  # noqa: PT031
        thread.start()
        thread.join(60)
    assert_equal(results, [minimize(faulty(lambda: np.nan))])


def test_the_stop_file_ends_the_search():
    def stop_and_wait():
        Path("run/STOP").touch()
        time.sleep(300)

    result = minimize(sphere_that(stop_and_wait, at_call=20), out="run")
    assert (result.nit, result.status, result.message) == (2, 2, "stopped by the STOP file")
    assert_equal(minimize(out="run"), minimize())


@pytest.mark.parametrize("place", [{"out": "run"}, {"checkpoint": "search.h5"}])
def test_a_second_search_is_locked_out(place):
    def start_another(optimizer):
        with pytest.raises(es.UsageError, match=f"in use by process {os.getpid()}"):
            minimize(max_generations=40, **place)

    assert_equal(minimize(callback=start_another, **place), minimize())
    assert not list(Path().rglob(".*"))


def test_the_checkpoint_stays_where_it_was_named_if_f_changes_the_folder(tmp_path):
    Path("scratch").mkdir()
    minimize(sphere_that(lambda: os.chdir("scratch"), at_call=3), checkpoint="search.h5")
    assert es.load_optimizer(tmp_path / "search.h5").generation == 10
    assert os.listdir(tmp_path / "scratch") == []


FAULTS = {
    "ZeroDivisionError": lambda: 1 / 0,
    "SystemExit": lambda: sys.exit(3),
    "crashed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "longer than timeout": lambda: time.sleep(300),
}


def faulty(fault):
    """A sphere with a fault in one candidate of the first generation."""
    unlucky = es.CMAES(np.zeros(4), population=8).ask()[5]

    def f(x):  # It names nothing of this module, which a worker could not import.
        if (x == unlucky).all():
            return fault()
        return float(((x - 1) ** 2).sum())

    return f


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_failed_call_counts_as_nan_if_asked(cause, workers):
    with pytest.warns(RuntimeWarning) as caught:
        result = minimize(faulty(FAULTS[cause]), on_error="fail", timeout=2, workers=workers, out="run")
    assert any(cause in str(warning.message) for warning in caught)
    assert_equal(result, minimize(faulty(lambda: np.nan)))
    assert [line["failed_evaluations"] for line in es.load_metrics("run")] == [1] + [0] * 9


def test_a_call_that_ends_the_search_by_a_crash_is_named_by_its_exact_candidate():
    with pytest.raises(es.EngineError, match=r'crashed its process.* With on_error="fail"') as caught:
        minimize(faulty(FAULTS["crashed"]), timeout=60)
    named = re.search(r"the call for x = (\[.*\])", str(caught.value), re.DOTALL)
    assert ast.literal_eval(named[1]) == es.CMAES(np.zeros(4), population=8).ask()[5].tolist()


def test_a_failed_batch_fails_as_a_whole():
    f = faulty(FAULTS["crashed"])
    with pytest.warns(RuntimeWarning, match="crashed"):
        minimize(lambda rows: [f(x) for x in rows], batch_size=3, on_error="fail", out="run")
    assert es.load_metrics("run")[0]["failed_evaluations"] == 3


def test_an_overrun_ends_the_search_unless_failures_are_allowed():
    with pytest.raises(es.EngineError, match="the call ran longer than timeout, 1 s"):
        minimize(faulty(FAULTS["longer than timeout"]), timeout=1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"out": "run", "checkpoint": "search.h5"}, "either out or checkpoint"),
        ({"out": ""}, "out must be the path of a folder"),
        ({"checkpoint": "."}, "checkpoint must be the path of a file"),
        ({"on_error": "skip"}, "unknown on_error"),
        ({"timeout": "soon"}, "timeout must be a duration"),
        ({"max_time": -1}, "max_time must be a duration"),
        ({"callbacks": 3}, "a callback must be"),
        ({"log_level": 20}, "unknown log level '20'"),
    ],
)
def test_bad_arguments_leave_nothing_behind(keywords, message):
    with pytest.raises(es.UsageError, match=message):
        minimize(**keywords)
    assert os.listdir() == []
