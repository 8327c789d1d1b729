"""`es.plot` and `es-plot`, mostly on run folders that the tests write themselves."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import es_engine as es
from es_engine.experiments.scores import final_score, median_interval
from es_engine.training.config.files import toml_text


def write_run(folder, eval_returns, more_metrics=None, **settings):
    """A run folder as es-train leaves it, with a hundred steps a generation."""
    Path(folder).mkdir(parents=True)
    settings = {"env": "Toy-v0", "algorithm": "ars", "policy": "linear", "seed": 0} | settings
    Path(folder, "config.toml").write_text(toml_text(settings))
    with Path(folder, "metrics.jsonl").open("w") as file:
        for generation, eval_return in enumerate(eval_returns, 1):
            line = {"generation": generation, "timesteps": 100 * generation, "wall_time": 60.0 * generation}
            line |= {"eval_return": eval_return, "return_mean": -1.0}
            line |= more_metrics or {}
            print(json.dumps(line), file=file)


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def median(figure):
    """The points of the last line in the first panel."""
    return figure.axes[0].lines[-1].get_xydata().tolist()


@pytest.mark.parametrize(("count", "expected"), [(1, 1), (9, 9), (10, 9.5), (25, 23), (100, 90.5), (1000, 990.5)])
def test_a_score_is_the_median_of_the_last_fifth_up_to_twenty(count, expected):
    assert final_score(range(1, count + 1)) == expected


@given(st.integers(2, 200))
def test_the_interval_is_the_narrowest_that_the_sign_test_allows(count):
    def confidence(dropped):
        return sum(math.comb(count, below) for below in range(dropped + 1, count - dropped)) / 2**count

    low, high, stated = median_interval(range(count))
    assert low + high == count - 1
    assert stated == pytest.approx(confidence(low))
    assert confidence(low + 1) < 0.95
    assert stated >= 0.95 or count <= 5


def test_seeds_make_a_median_with_a_band_and_a_row_of_the_table(capsys):
    for seed, end in enumerate([10, 20, 90]):
        write_run(f"runs/{seed}", [0, None, end], seed=seed, checkpoint_every=seed)
    figure = es.plot("runs")
    assert legend(figure) == ["ars (3 seeds)"]
    assert median(figure) == [[100, 0], [300, 20]]
    band = figure.axes[0].collections[0].get_paths()[0]
    assert {tuple(point) for point in band.vertices} == {(100, 0), (300, 15), (300, 55)}
    last_row = capsys.readouterr().out.splitlines()[-1]
    assert " ".join(last_row.split()) == "Toy-v0 ars 3 20.0 10.0 to 90.0 (75%) 300 3m00s"
    assert median(es.plot("runs", x="generations"))[-1] == [3, 20]
    assert es.plot("runs", x="time").axes[0].get_xlabel() == "Time (min)"


def test_groups_are_named_by_what_differs_and_environments_get_panels():
    for name, settings in {
        "a": {"optimizer": {"sigma": 0.1, "population": 8, "top": 2}},
        "b": {"optimizer": {"sigma": 0.02, "population": 8, "top": 2}},
        "c": {"algorithm": "cma", "optimizer": {"sigma": 0.5}},
        "d": {"algorithm": "cma", "env": "Other-v0"},
    }.items():
        write_run(f"runs/{name}", [1, 2], **settings)
    figure = es.plot("runs")
    assert legend(figure) == ["ars, sigma=0.02", "ars, sigma=0.1", "cma"]
    assert [axes.get_title() for axes in figure.axes] == ["Toy-v0", "Other-v0"]
    assert figure.axes[0].lines[-1].get_color() == figure.axes[1].lines[-1].get_color()


def test_no_setting_that_differs_between_algorithms_is_left_out(capsys):
    write_run("runs/a", [1, 2], env_args={"g": 1}, optimizer={"sigma": 0.1, "population": 8, "step_rule": "adam"})
    write_run("runs/b", [1, 2], algorithm="cma", env_args={"g": 9}, optimizer={"sigma": 0.5, "population": 64})
    assert legend(es.plot("runs")) == ["ars, g=1, population=8", "cma, g=9, population=64"]
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "ars, g=1, population=8 on Toy-v0 also has sigma=0.1.",
        "cma, g=9, population=64 on Toy-v0 also has sigma=0.5.",
    ]


def test_the_restarts_of_one_algorithm_take_no_room_in_the_labels(capsys):
    write_run("runs/a", [1, 2], restart={"gain": 0.05}, rollout={"episodes": 1})
    write_run("runs/b", [1, 2], algorithm="cma", restart={"gain": 0.15}, rollout={"episodes": 6})
    assert legend(es.plot("runs")) == ["ars, rollout.episodes=1", "cma, rollout.episodes=6"]
    assert "also has restart.gain=0.15." in capsys.readouterr().out


def test_a_label_that_has_no_room_for_a_setting_says_so(capsys):
    write_run("runs/a", [1, 2], env_args=dict.fromkeys("abcde", 1))
    write_run("runs/b", [1, 2], algorithm="cma")
    assert legend(es.plot("runs"))[0] == "ars, a=1, b=1, c=1, d=1, ..."
    assert "also has e=1." in capsys.readouterr().out


def test_settings_that_differ_only_past_their_shown_digits_keep_their_own_curves():
    for name, sigma in {"a": 0.100001, "b": 0.100002}.items():
        write_run(f"runs/{name}", [1, 2], optimizer={"sigma": sigma})
    assert len(set(legend(es.plot("runs")))) == 2


def test_a_seed_that_comes_twice_is_not_two_samples():
    for folder in ("one/a", "one/b", "eight/a", "eight/b"):
        write_run(folder, [1, 2], seed=int(folder.endswith("b")))
    assert legend(es.plot(["one", "eight", "one/a"])) == ["ars, one (2 seeds)", "ars, eight (2 seeds)"]


@pytest.mark.parametrize(("target", "end"), [({}, [200, 30]), ({"target_return": 50.0}, [400, 40])])
def test_the_median_ends_with_the_shortest_run_unless_that_reached_its_target(target, end):
    write_run("runs/a", [0, 50], seed=0, **target)
    write_run("runs/b", [0, 10, 20, 30], seed=1, **target)
    assert median(es.plot("runs"))[-1] == end


def test_evaluation_and_training_returns_are_not_mixed():
    write_run("runs/a", [5, 5])
    write_run("runs/b", [None, None], seed=1, eval_every=0)
    figure = es.plot("runs")
    assert figure.axes[0].get_ylabel() == "Training return"
    assert median(figure)[-1] == [200, -1]


def test_a_group_that_ended_before_any_evaluation_is_not_left_out():
    write_run("runs/a", [5, 5])
    write_run("runs/b", [None, None], algorithm="cma")
    figure = es.plot("runs")
    assert figure.axes[0].get_ylabel() == "Training return"
    assert legend(figure) == ["ars", "cma"]


def test_a_pattern_names_runs_unless_a_folder_has_that_name():
    for seed, name in enumerate(["a1", "a2", "a[12]"]):
        write_run(f"runs/{name}", [1], seed=seed)
    assert legend(es.plot("runs/a?")) == ["ars (2 seeds)"]
    assert es.plot("runs/a[12]").get_suptitle().endswith("seed 2")


def test_a_single_run_gets_the_diagnostics_for_which_it_has_numbers():
    write_run("run", [None] * 1000, {"return_mean": None, "length_mean": 3, "failed_episodes": 0, "note": "text"})
    (axes,) = es.plot("run").axes
    assert axes.get_title() == "Steps an episode"
    assert axes.lines[0].get_xydata()[[0, -1]].tolist() == [[100, 3], [100_000, 3]]


def test_labels_are_not_read_as_matplotlib_markup():
    for index, text in enumerate([r"$\frac{$", "_hidden"]):
        write_run(f"runs/{index}", [1], env=r"$\nope$", algorithm=text)
    assert legend(es.plot("runs", "deep/curves.pdf")) == [r"$\frac{$", "_hidden"]
    assert Path("deep/curves.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("metrics.jsonl", None),
        ("metrics.jsonl", ""),
        ("metrics.jsonl", '{"generation": 1, "times'),
        ("metrics.jsonl", "\0\0\0\n"),
        ("metrics.jsonl", "[1]\n"),
        ("metrics.jsonl", '{"generation": 1}\n'),
        ("config.toml", None),
        ("config.toml", ""),
        ("config.toml", 'env = "Toy'),
        ("config.toml", "optimizer = 3"),
    ],
)
def test_a_half_written_run_is_named_and_does_not_spoil_the_others(file, content):
    write_run("runs/valid", [1])
    write_run("runs/damaged", [1], seed=1)
    path = Path("runs/damaged", file)
    if content is None:
        path.unlink()
    else:
        path.write_text(content)
    with pytest.raises(es.UsageError, match="runs/damaged"):
        es.plot("runs/damaged")
    with pytest.warns(RuntimeWarning, match="runs/damaged"):
        es.plot("runs", y="eval_return")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"runs": ["run", "absent"]}, "absent does not exist"),
        ({"runs": "empty"}, "empty has no metrics.jsonl"),
        ({"runs": []}, "nothing to plot"),
        ({"x": "step"}, "did you mean 'steps'"),
        ({"y": "return_men"}, "did you mean 'return_mean'"),
        ({"y": ["sigma"]}, "one metric"),
        ({"out": "curves.txt"}, "ends in .png"),
    ],
)
def test_bad_requests_are_refused(keywords, message):
    write_run("run", [1])
    Path("empty").mkdir()
    with pytest.raises(es.UsageError, match=message):
        es.plot(**{"runs": "run"} | keywords)


def test_es_plot_draws_a_real_run_that_is_being_written_without_a_display(cli):
    run = es.train("CartPole-v1", algorithm="ars", generations=6, eval_every=2, out="run", quiet=True)
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"generation": 7, "time')
    done = cli("es-plot", "run", "--out", "diagnostics.svg", variables={"DISPLAY": "", "MPLBACKEND": "tkagg"})
    assert done.stderr == ""
    assert f"{run.latest['eval_return']:,.1f}" in done.stdout
    for title in ("Return", "Spread of training returns", "Sigma", "Size of the update", "an episode", "a second"):
        assert title in Path("diagnostics.svg").read_text()
    training_line = es.plot("run").axes[0].lines[1]
    assert np.array_equal(training_line.get_ydata(), [line["return_mean"] for line in run.metrics])
