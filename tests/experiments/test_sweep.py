"""`es-eval --sweep`."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest

import es_engine as es
from es_engine.experiments.plots import figures
from es_engine.experiments.sweep_values import read_sweep

TINY = {"algorithm": "ars", "policy": "linear", "population": 2, "generations": 1, "eval_every": 0, "quiet": True}
COUNTER = f"{Path(__file__).parents[1] / 'environments' / 'reporting.py'}:Counter"


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("x=1,2.5, 300", [1, 2.5, 300]),
        ("x=1,200", [1, 200]),
        ("x=0.6:1.4:5", [0.6, 0.8, 1.0, 1.2, 1.4]),
        ("x=-0.1:0.2:4", [-0.1, 0.0, 0.1, 0.2]),
        ("x=1:5:3", [1, 3, 5]),
        ("x=1:2:3", [1.0, 1.5, 2.0]),
        ("x=true,a.xml,module:name", [True, "a.xml", "module:name"]),
        ("x=[(1, 2), (3, 4)]", [(1, 2), (3, 4)]),
        ("x=(1, 2),(3, 4)", [(1, 2), (3, 4)]),
        ("x={a = 1, b = 2},{a = 3}", [{"a": 1, "b": 2}, {"a": 3}]),
        ({"x": np.arange(2)}, [0, 1]),
    ],
)
def test_the_values_are_read_as_meant(given, values):
    assert repr(read_sweep(given).values) == repr(values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(({"sweep": text}, "KEY=LOW:HIGH:COUNT") for text in ("g", "=1", "g=1:2", "g=1,,2", "g=1:2:3,4", "g=[]")),
        ({"sweep": {"g": 1}}, "KEY=LOW:HIGH:COUNT"),
        ({"sweep": {"g": [1], "h": [2]}}, "one argument"),
        ({"sweep": "g=nan:2:3"}, "LOW"),
        ({"sweep": "g=2:1:3"}, "HIGH .* above 2"),
        ({"sweep": "g=1:2:1e9"}, "COUNT .* 2 to 1,000"),
        ({"sweep": {"g": itertools.count()}}, "up to 1,000 values"),
        ({"sweep": "g=1,2", "env_args": {"g": 3}}, "both swept"),
        ({"sweep": "g=1,2", "video": "a.mp4"}, "no video"),
        ({"sweep": "g=1,2", "plot": "a.txt"}, "plot must be a file"),
        ({"plot": "a.png"}, "plot draws a sweep"),
    ],
)
def test_a_bad_sweep_is_refused_before_the_run_is_even_opened(arguments, message):
    with pytest.raises(es.UsageError, match=message):
        es.evaluate("no-such-run", **arguments)


def test_each_value_gives_what_a_single_evaluation_does(cli):
    es.train("Pendulum-v1", **TINY, compile=False, rollout={"max_steps": 5}, out="run")
    done = cli("es-eval", "run", "--sweep", "g=5:15:3", "--episodes", 4, "--seed", 2, "--workers", 2, "--json")
    singles = [es.evaluate("run", episodes=4, seed=2, env_args={"g": g}) for g in (5, 10, 15)]
    assert json.loads(done.stdout) == {"sweep": "g", "values": [5, 10, 15], "results": singles}
    assert len({single["return_mean"] for single in singles}) == 3
    with pytest.raises(es.UsageError, match="did you mean 'g'"):
        es.evaluate("run", sweep="gg=1,2")


def test_without_a_step_limit_no_episode_is_said_to_end_early(cli):
    es.train(COUNTER, **TINY, out="run")
    report = es.evaluate("run", sweep={"scale": [1.5, -np.inf]}, episodes=2)
    assert report["values"] == [1.5, "-inf"]
    assert [result["ended_early"] for result in report["results"]] == [None, None]
    assert cli("es-eval", "run", "--sweep=scale=1", "--episodes=2").stdout.split()[-1] == "none"


def test_the_table_and_the_figure_show_the_results(cli, monkeypatch):
    es.train(COUNTER, **TINY, rollout={"max_steps": 4}, out="run")
    done = cli("es-eval", "run", "--sweep=scale=2,1", "--episodes=3", "--info=step", "--plot=figures/sweep.png")
    rows = [line.split() for line in done.stdout.splitlines()[2:4]]
    assert [[row[0], *row[3:]] for row in rows] == [["2", "3.0", "66.7%", "4", "6"], ["1", "3.0", "66.7%", "2", "3"]]
    assert os.listdir("figures") == ["sweep.png"]

    drawn = []
    monkeypatch.setattr(figures, "save", lambda figure, path: drawn.append(figure))
    report = es.evaluate("run", sweep={"scale": [2, 1]}, episodes=3, info="step", plot="sweep.png")
    returns, info = drawn[0].axes
    assert returns.lines[0].get_xydata().tolist() == [[x, report["results"][0]["return_mean"]] for x in (1, 2)]
    assert info.lines[0].get_xydata().tolist() == [[1, 2], [2, 4]]
