import functools
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

import es_engine as es

train = functools.partial(es.train, "CartPole-v1", algorithm="ars", eval_every=2, out="run", quiet=True)


class EventLog(es.Callback):
    def __init__(self):
        self.entries = []
        for event in ("start", "generation", "evaluation", "checkpoint", "end"):
            setattr(self, f"on_{event}", functools.partial(self.note, event))

    def note(self, event, run):
        assert run.metrics == es.load_metrics("run")
        assert run.generation == len(run.metrics)
        if event == "checkpoint":
            assert np.array_equal(run.centre.weights, es.load_policy("run/checkpoint.h5").weights)
            assert np.array_equal(run.policy.weights, es.load_policy("run").weights)
        self.entries.append(f"{event} {run.generation}")
        self.reason = run.reason


def test_the_events_come_in_order_and_see_what_is_on_the_disk():
    train(generations=3, callbacks=[first := EventLog()])
    train(generations=4, callbacks=(second := EventLog()))
    assert ", ".join(first.entries) == (
        "start 0, generation 1, checkpoint 1, generation 2, evaluation 2, generation 3, checkpoint 3, end 3"
    )
    assert ", ".join(second.entries) == "start 3, generation 4, evaluation 4, checkpoint 4, end 4"
    assert second.reason == "reached 4 generations"


@pytest.mark.parametrize(("event", "last"), [("start", 0), ("generation", 1), ("evaluation", 2), ("checkpoint", 1)])
def test_a_run_that_a_callback_stops_resumes_to_the_bit(outcome, event, last):
    stopper = es.Callback()
    setattr(stopper, f"on_{event}", lambda run: run.stop())
    run = train(generations=4, callbacks=stopper)
    assert (run.generation, run.finished, run.reason) == (last, False, "stopped by a callback")
    assert outcome(train(generations=4).folder) == outcome(train(generations=4, out="whole").folder)


def test_a_callback_cannot_change_the_run(outcome):
    def meddle(run):
        for policy in (run.policy, run.centre):
            policy.weights = np.zeros_like(policy.weights)
        run.metrics.clear()
        with pytest.raises(TypeError):
            run.latest["timesteps"] = 0

    run = train(generations=4, callbacks=meddle)
    assert outcome("run") == outcome(train(generations=4, out="plain").folder)
    assert len(run.metrics) == 4


def test_a_callback_that_raises_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        train(generations=4, callbacks=[log := EventLog(), lambda run: 1 / (3 - run.generation)])
    assert (log.entries[-2:], log.reason) == (["checkpoint 3", "end 3"], "failed")


@pytest.mark.parametrize("given", [EventLog, [3], "print"])
def test_what_is_no_callback_is_refused(given):
    with pytest.raises(es.UsageError, match="a callback must be"):
        train(callbacks=given)
    assert not Path("run").exists()


def scalars(tag):
    """The steps and values in every event file. A record is a length, a checksum, the event and a checksum."""
    found = []
    for path in sorted(Path("run/tensorboard").iterdir()):
        rest = path.read_bytes()
        while rest:
            end = 12 + struct.unpack_from("<Q", rest)[0]
            event, rest = Event.FromString(rest[12:end]), rest[end + 4 :]
            found += [(event.step, value.simple_value) for value in event.summary.value if value.tag == tag]
    return found


def test_tensorboard_has_each_generation_once_after_a_kill_and_needs_no_tensorflow():
    script = """
import os, sys, es_engine as es
def die(run):
    if run.generation == 7:
        os._exit(10 + ("tensorflow" in sys.modules))
es.train("run", generations=9, tensorboard=True, callbacks=die)
"""
    train(generations=3)
    assert not Path("run/tensorboard").exists()
    assert subprocess.run([sys.executable, "-c", script]).returncode == 10
    metrics = train(generations=5, tensorboard=True).metrics
    for tag in ("return_mean", "eval_return"):
        assert scalars(tag) == [(line["timesteps"], np.float32(line[tag])) for line in metrics if line[tag] is not None]


def test_a_method_that_no_event_calls_gets_a_warning():
    class Mine(es.Callback):
        def on_eval(self, run):
            pass

    with pytest.warns(RuntimeWarning, match=r"no run calls Mine.on_eval: .*did you mean 'on_evaluation'"):
        train(generations=1, callbacks=[Mine()])


def test_a_run_stands_for_its_folder():
    run = train(generations=2)
    assert es.load_metrics(run) == run.metrics
    assert np.array_equal(es.load_policy(run).weights, run.policy.weights)
    assert es.evaluate(run, episodes=1)["episodes"] == 1
    assert es.plot(run, quiet=True).axes
    assert es.train(run, generations=3, quiet=True).folder == run.folder
    assert es.train(warm_start=run, generations=1, out="warm", quiet=True).settings["warm_start"] == "run"


def test_metrics_load_into_pandas_as_numbers():
    run = train(generations=4)
    frame = pd.DataFrame(es.load_metrics("run"))
    assert frame["eval_return"].isna().tolist() == [True, False, True, False]
    pd.testing.assert_frame_equal(frame, pd.read_json("run/metrics.jsonl", lines=True), check_dtype=False)
    assert frame["wall_time"].iloc[-1] == run.latest["wall_time"]
    with pytest.raises(es.UsageError, match="absent does not exist"):
        es.load_metrics("absent")
