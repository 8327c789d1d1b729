"""`es.plot` and `es-plot` on the run folders of `es.minimize`."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest

import es_engine as es
from es_engine.search.calls import CallRecord
from es_engine.training.config.files import toml_text


def write_search(folder, results, population=2, **settings):
    """A result is a call's numbers, or the status of its failure. A generation takes 10 s, and a call 3 s."""
    Path(folder).mkdir(parents=True)
    Path(folder, "config.toml").write_text(toml_text({"kind": "minimize", "parameters": 1} | settings))
    with Path(folder, "evaluations.jsonl").open("w") as file:
        for index, result in enumerate(results):
            numbers, status = ([math.nan], result) if isinstance(result, str) else (result, "ok")
            record = CallRecord(index + 1, index // population + 1, [index] * 20, numbers, status, "", 3.0)
            print(json.dumps(record._asdict()), file=file)
    with Path(folder, "metrics.jsonl").open("w") as file:
        for generation in range(1, len(results) // population + 1):
            line = {"generation": generation, "evaluations": population * generation, "wall_time": 10 * generation}
            print(json.dumps(line), file=file)


def points(axes, label):
    (line,) = [line for line in axes.lines if line.get_label() == label]
    return line.get_xydata().tolist()


def best_curve(figure):
    return figure.axes[0].lines[0].get_xydata().tolist()


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def note(figure):
    return figure.legends[0].get_title().get_text()


def misfit(point):
    return math.nan if point["cells"] > 40 else point["rate"] + point["cells"]


def test_the_figure_agrees_with_the_result_and_the_table():
    space = {"rate": es.Real(1e-5, 1, log=True), "fixed": es.Choice(1), "cells": es.Integer(2, 60)}
    space["solver"] = es.Choice("rk4", "euler")
    result = es.minimize(misfit, space, constraints=lambda point: [20 - point["cells"]], max_evaluations=60, out="fit")
    with open("fit/evaluations.csv") as file:
        rows = list(csv.DictReader(file))
    failed = [[int(row["evaluation"]), int(row["cells"])] for row in rows if row["status"] != "ok"]

    figure = es.plot("fit")
    _, failures, rate, cells, solver = figure.axes
    assert best_curve(figure)[-1] == [len(rows), result.fun]
    assert points(failures, f"no number ({len(failed)})")[-1] == [len(rows), len(failed)]
    assert points(cells, "failed") == failed
    assert max(y for _, y in points(cells, "infeasible")) < 20 <= min(y for _, y in points(cells, "feasible"))
    assert points(rate, "best point")[0][1] == result.x["rate"]
    assert (rate.get_yscale(), cells.get_yscale()) == ("log", "linear")
    assert [label.get_text() for label in solver.get_yticklabels()] == ["rk4", "euler"]
    assert solver.get_title() == f"solver = {result.x['solver']}"


@pytest.mark.parametrize(("x", "xs"), [("steps", [1, 4, 5]), ("generations", [1, 2, 3]), ("time", [10, 20, 23])])
def test_the_best_curve_of_a_running_search_has_only_feasible_values(x, xs):
    write_search("run", [[5, 0], [1, 0.1], "crash", [4, -1], [3, -1]])
    journal = Path("run/evaluations.jsonl")
    lines = journal.read_text().splitlines(keepends=True)
    replaced = lines[0].replace("[5, 0]", "[0, 0]")
    journal.write_text("".join([replaced, *reversed(lines), '{"evaluation": 6, "gen']))
    assert best_curve(es.plot("run", x=x))[:-1] == [[xs[0], 5], [xs[1], 4], [xs[2], 3]]


def test_a_search_is_drawn_from_its_first_evaluation_on():
    write_search("empty", [])
    with pytest.raises(es.UsageError, match="has not recorded an evaluation"):
        es.plot("empty")
    write_search("begun", [[7]])
    Path("begun/metrics.jsonl").unlink()
    assert best_curve(es.plot("begun", x="time"))[-1] == [3, 7]


def test_without_recorded_calls_the_metrics_are_drawn():
    space = {"rate": es.Real(0, 1), "cells": es.Integer(2, 60)}
    result = es.minimize(misfit, space, max_generations=5, record_calls=False, out="run")
    failed = sum(line["failed_evaluations"] for line in es.load_metrics("run"))
    figure = es.plot("run")
    assert best_curve(figure)[-1] == [result.nfev, result.fun]
    assert points(figure.axes[1], f"any status ({failed})")[-1] == [result.nfev, failed]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("results", "outcome", "scale"),
    [
        (["error", "timeout"], "every evaluation failed", "linear"),
        ([[1, 1], "error"], "no feasible point", "linear"),
        ([[math.inf], [-math.inf]], "best value -inf", "linear"),
        ([[1.7e308], [1e3], [1]], "best value 1", "log"),
        ([[1e3], [1e-320], [0]], "best value 0", "symlog"),
        ([[1e30], [-5]], "best value -5", "symlog"),
    ],
)
def test_extreme_results_are_drawn(results, outcome, scale):
    write_search("run", results)
    figure = es.plot("run", "run.svg")
    assert figure.get_suptitle().endswith(outcome)
    assert figure.axes[0].get_yscale() == scale


def test_a_large_search_says_what_is_left_out_and_keeps_the_rare_points():
    results = [[value] for value in np.linspace(2, 3, 12_000).tolist()]
    results[7000:7002] = ["crash", [1]]
    write_search("run", results, population=1000, parameters=150)
    figure = es.plot("run")
    assert len(figure.axes) == 14
    assert note(figure) == "The first 12 of 150 parameters are shown. The points are a sample of about 10,000."
    assert len(points(figure.axes[2], "evaluation")) <= 10_000
    assert points(figure.axes[2], "failed") == [[7001, 7000]]
    assert points(figure.axes[0], "best point") == [[7002, 1]]


def test_es_plot_keeps_names_and_choices_as_text(cli):
    write_search("run", [[2], [1]], space={"$\\frac{$\n_a": {"choices": ["=1+1", "$\\nope$"]}})
    done = cli("es-plot", "run", "--x", "evaluations", "--out", "run.svg")
    assert done.stdout.splitlines()[1].split() == ["run", "2", "0", "1"]
    assert "$\\frac{$ _a = $\\nope$" in Path("run.svg").read_text()


def test_several_searches_compare_their_best_values_or_a_metric():
    write_search("runs/_a/fit", [[2], [1]])
    write_search("runs/b/fit", [[1, 1], [1, 1]])
    figure = es.plot("runs")
    assert legend(figure) == ["_a/fit", "b/fit (no feasible point)"]
    assert best_curve(figure) == [[1, 2], [2, 1], [2, 1]]
    assert best_curve(es.plot("runs", y="wall_time")) == [[2, 10]]
    with pytest.raises(es.UsageError, match="did you mean 'wall_time'"):
        es.plot("runs", y="walltime")
