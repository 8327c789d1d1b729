"""A simulator that sets signal handlers of its own, and stops of a search that runs in a thread."""

import multiprocessing
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box

import es_engine as es

slow = pytest.mark.slow
SPACE = Box(-1, 1, (1,))


@pytest.mark.parametrize(
    ("entry", "how", "kind", "when", "request_"),
    [
        ("es-train", "alone", "c", "episode", "SIGTERM"),
        ("es.minimize", "mpirun", "exits", "episode", "SIGUSR1"),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("es-train", "alone", "ignore", "import", "SIGINT"),
                ("es-train", "workers", "default", "init", "STOP"),
                ("es.train", "mpirun", "faulthandler", "episode", "SIGUSR1"),
                ("es.minimize", "alone", "c", "episode", "SIGTERM"),
                ("es-tune", "workers", "exits", "episode", "SIGUSR1"),
            ]
        ),
    ],
)
def test_a_stop_saves_and_exits_75(start, entry, how, kind, when, request_):
    job = start(entry, how, f"handler {kind}", when, generations=10**6, pause=0.005)
    last_rank = 0 if how == "alone" else 1
    job.wait_until(lambda: list(Path("run").rglob("metrics.jsonl")) and list(Path().glob(f"rank-{last_rank}-*")), 120)
    Path("hang").touch()
    job.wait_until(lambda: list(Path().glob("stuck-*")))
    time.sleep(0.3)  # for a handler that `f` has just set from C
    if request_ == "STOP":
        Path("run/STOP").touch()
    else:
        job.process.send_signal(getattr(signal, request_))
    assert job.finish() == 75, job.output
    assert list(Path("run").rglob("checkpoint.h5"))


@pytest.fixture
def handlers_put_back():
    before = {number: signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGALRM)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.usefixtures("handlers_put_back")
@pytest.mark.parametrize("takes_it_back", [False, True])
def test_a_simulators_handler_takes_effect_after_the_search(takes_it_back):
    def f(x):
        previous = signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        if takes_it_back:
            signal.signal(signal.SIGUSR1, previous)
        return 0.0

    es.minimize(f, [0.0], max_generations=1, checkpoint="c.h5")
    assert signal.getsignal(signal.SIGUSR1) == (signal.SIG_DFL if takes_it_back else signal.SIG_IGN)


@pytest.mark.usefixtures("handlers_put_back")
def test_a_handler_that_f_found_passes_signals_on_after_the_search():
    received = []
    found = []
    signal.signal(signal.SIGUSR1, lambda number, _: received.append(number))
    train(lambda policy, seed: found.append(signal.getsignal(signal.SIGUSR1)) or 0.0, generations=1)
    found[0](signal.SIGUSR1, None)
    assert received == [signal.SIGUSR1]


def test_a_handler_that_f_found_and_the_script_sets_again_is_the_default(launch):
    script = """
import signal, es_engine as es
found = []
es.minimize(lambda x: found.append(signal.getsignal(15)) or 0.0, [0.0], max_generations=1, checkpoint="c.h5")
signal.signal(15, found[0])
signal.raise_signal(15)
"""
    assert launch([sys.executable, "-c", script], how="alone").finish() == -signal.SIGTERM


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_terminated_as_it_starts_ends():
    statuses = set()

    def f(x):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(5,))
        child.start()
        child.terminate()
        child.join()
        statuses.add(child.exitcode)
        return float(x[0])

    es.minimize(f, [0.0], population=10, max_generations=2, checkpoint="c.h5")
    assert statuses == {-signal.SIGTERM}
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_max_time_ends_a_call_that_has_taken_the_wake_signal():
    def f(x):
        signal.signal(signal.SIGURG, signal.SIG_IGN)
        time.sleep(60)
        pytest.fail("the call was not ended")

    assert "time limit" in es.minimize(f, [0.0], max_time=0.2).message


def test_a_stop_counts_although_the_simulator_makes_an_error_of_it():
    def f(x):
        try:
            time.sleep(60)
        except BaseException:
            raise RuntimeError("the solver failed") from None

    assert "time limit" in es.minimize(f, [0.0], max_time=0.2).message


def train(function, **settings):
    task = es.episode(SPACE, SPACE, max_steps=1)(function)
    return es.train(task, policy="linear", population=2, eval_episodes=1, out="run", quiet=True, **settings)


@pytest.mark.usefixtures("handlers_put_back")
def test_a_simulators_own_alarm_and_the_time_out_both_work():
    alarms = []

    def task(policy, seed):
        signal.signal(signal.SIGALRM, lambda *_: alarms.append(seed))
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        time.sleep(60)
        pytest.fail("the episode was not ended")

    with pytest.raises(es.EngineError, match=r"longer than rollout\.timeout"):
        train(task, generations=1, rollout={"timeout": 0.5})
    assert alarms


def in_thread(function):
    outcomes = []

    def run():
        try:
            outcomes.append(function())
        except BaseException as error:
            outcomes.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(120)
    return outcomes[0]


class Endless(es.Callback):
    """Makes the second generation endless, and asks for a stop from within it."""

    def __init__(self, request):
        self._request = request
        self._run = None

    def on_generation(self, run):
        self._run = run

    def simulate(self, value):
        if self._run is None:
            return float(np.sum(value))
        if self._request == "STOP":
            Path("run/STOP").touch()
        else:
            threading.Thread(target=self._run.stop).start()
        while True:
            time.sleep(0.01)


@pytest.mark.parametrize("request_", ["STOP", "run.stop()"])
def test_training_in_a_thread_stops_within_an_episode(request_):
    endless = Endless(request_)

    def task(policy, seed):
        return endless.simulate(policy.act(np.ones(1)))

    run = in_thread(lambda: train(task, generations=5, callbacks=endless))
    assert (run.generation, run.finished) == (1, False)
    assert request_ in run.reason


@pytest.mark.parametrize("request_", ["STOP", "run.stop()"])
def test_minimize_in_a_thread_stops_within_a_call(request_):
    endless = Endless(request_)
    result = in_thread(lambda: es.minimize(endless.simulate, [0.0], out="run", callbacks=endless))
    assert result.nit == es.load_optimizer("run/checkpoint.h5").generation == 1


@pytest.mark.parametrize("workers", [None, 2])
def test_max_time_works_in_a_thread(workers):
    def f(x):
        while True:
            time.sleep(0.01)

    assert "time limit" in in_thread(lambda: es.minimize(f, [0.0], max_time=0.2, workers=workers)).message


def test_a_time_out_in_a_thread_works_or_is_refused():
    error = in_thread(lambda: es.minimize(lambda x: time.sleep(60), [0.0], timeout=0.1))
    assert "longer than timeout" in str(error)
    error = in_thread(lambda: train(lambda policy, seed: 0.0, generations=1, rollout={"timeout": 5}))
    assert isinstance(error, es.UsageError)
    assert "use workers=2" in str(error)
