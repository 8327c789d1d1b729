"""`es-compare`: the grid, what its runs share, and how it resumes."""

import csv
import tomllib
from pathlib import Path

import pytest

import es_engine as es
from es_engine.training.config.schema import flatten

SMALL = {"generations": 3, "population": 8, "eval_episodes": 2, "rollout": {"max_steps": 20}, "quiet": True}
FAILING_TASK = """
import os
import gymnasium

class Fragile(gymnasium.Wrapper):
    def step(self, action):
        if os.path.exists("broken"):
            raise RuntimeError("=the belt has snapped")
        return super().step(action)

def make():
    return Fragile(gymnasium.make("CartPole-v1"))
"""


def rows(folder):
    with open(Path(folder, "results.csv"), newline="") as file:
        return list(csv.DictReader(file))


def settings_of(comparison, row):
    return flatten(tomllib.loads((comparison.folder / row["folder"] / "config.toml").read_text()))


def returns(comparison):
    return [row["return_mean"] for row in comparison.results]


def test_the_command_gives_a_row_for_each_run_a_table_and_curves(cli):
    grid = "CartPole-v1 --algorithm ars,cma --policy linear --policy mlp:4,4 --seeds 2 --generations 2 --out grid"
    done = cli("es-compare", *grid.split(), ranks=2)
    found = [(row["algorithm"], row["policy"], row["seed"], row["status"]) for row in rows("grid")]
    kinds = [("ars", "linear"), ("ars", "mlp:4,4"), ("cma", "linear"), ("cma", "mlp:4,4")]
    assert found == [(*kind, seed, "finished") for kind in kinds for seed in "01"]
    assert Path("grid/table.txt").read_text() in done.stdout
    assert done.stdout.count("2 of 2") == 4
    assert Path("grid/curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("preset", ["default", "none"])
def test_algorithms_share_all_but_their_options(preset):
    comparison = es.compare("Pendulum-v1", algorithm="openai,cma", preset=preset, seeds=1, sigma=0.2, **SMALL)
    first, second = (settings_of(comparison, row) for row in comparison.results)
    differing = {key for key in first if first[key] != second.get(key) and not key.startswith("optimizer.")}
    assert differing == {"algorithm"}
    assert first["optimizer.sigma"] == second["optimizer.sigma"] == 0.2


def test_a_run_is_the_one_that_es_train_makes_and_es_eval_measures():
    comparison = es.compare("Pendulum-v1", seed=3, seeds=2, episodes=3, env_args={"g": 9.0}, **SMALL)
    run = es.train("Pendulum-v1", seed=4, env_args={"g": 9.0}, **SMALL)
    assert comparison.results[1]["return_mean"] == es.evaluate(run, episodes=3)["return_mean"]


def test_a_resume_adds_seeds_algorithms_and_generations():
    es.compare("Pendulum-v1", algorithm="ars,cma", seeds=1, out="grown", **SMALL)
    grown = es.compare("grown", algorithm="snes", seeds=2, generations=5, quiet=True)
    whole = es.compare("Pendulum-v1", algorithm="ars,cma,snes", seeds=2, out="whole", **SMALL | {"generations": 5})
    assert returns(grown) == returns(whole)
    assert [row["generations"] for row in grown.results] == [5] * 6


def test_an_added_task_gets_the_same_flags_and_a_stop_cannot_fall():
    es.compare("Pendulum-v1", seeds=1, out="grid", **SMALL)
    added = es.compare("CartPole-v1", out="grid", quiet=True).results[1]
    assert (added["task"], added["generations"]) == ("CartPole-v1", 3)
    for stop in ({"generations": 2}, {"timesteps": 100}):
        with pytest.raises(es.UsageError, match="may only raise a stop"):
            es.compare("grid", seeds=2, **stop)


def test_a_resume_refuses_other_settings_and_overwrite_keeps_the_old_runs():
    es.compare("Pendulum-v1", seeds=1, out="grid", **SMALL)
    with pytest.raises(es.UsageError, match=r"other values of optimizer\.sigma"):
        es.compare("Pendulum-v1", seeds=1, out="grid", sigma=0.3, **SMALL)
    old = rows("grid")
    es.compare("Pendulum-v1", seeds=1, out="grid", sigma=0.3, overwrite=True, **SMALL)
    assert rows("grid/set-aside/1") == old != rows("grid")


def test_unfinished_runs_are_marked_and_have_no_return(capsys):
    comparison = es.compare("Pendulum-v1", seeds=2, timesteps=1e12, max_time=2, out="grid")
    assert not comparison.finished
    assert [(row["status"], row["return_mean"]) for row in rows("grid")] == [("unfinished", "")] * 2
    assert "* 0 of 2" in capsys.readouterr().out


def test_a_failed_run_spares_the_others_and_is_tried_again():
    Path("fragile.py").write_text(FAILING_TASK)
    Path("broken").touch()
    with pytest.warns(RuntimeWarning, match="1 run of 2 failed"):
        es.compare(["fragile:make", "CartPole-v1"], seeds=1, out="grid", **SMALL)
    failed, finished = rows("grid")
    assert (failed["status"], finished["status"]) == ("failed", "finished")
    assert "the belt has snapped" in failed["error"]
    Path("broken").unlink()
    assert [row["status"] for row in es.compare("grid", quiet=True).results] == ["finished"] * 2


def test_files_are_tasks_and_their_names_stay_text():
    Path("=low.toml").write_text('env = "Pendulum-v1"\nenv_args.g = 2.0')
    Path("high.toml").write_text('env = "Pendulum-v1"\nenv_args.g = 12.0')
    comparison = es.compare(["=low.toml", "high.toml"], seeds=1, out="grid", **SMALL)
    assert [settings_of(comparison, row)["env_args.g"] for row in comparison.results] == [2.0, 12.0]
    assert [row["task"] for row in rows("grid")] == ["'=low.toml", "high.toml"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": []}, "name the tasks"),
        ({"algorithm": "ars,cmaa"}, "cmaa"),
        ({"policy": "linear,mpl:4"}, "mpl"),
        ({"algorithm": "cma,sep-cma", "learning_rate": 0.1}, "none of the compared algorithms has the option"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": 60_000, "algorithm": "ars,cma"}, "100,000 runs"),
        ({"eval_every": 0}, "give --episodes"),
    ],
)
def test_bad_arguments_leave_no_files(arguments, message):
    with pytest.raises(es.UsageError, match=message):
        es.compare(**{"envs": "CartPole-v1", "out": "grid"} | arguments)
    assert not Path("grid").exists()


def test_es_plot_counts_unfinished_runs(capsys):
    es.train("Pendulum-v1", out="runs/0", eval_every=1, **SMALL)
    es.train("Pendulum-v1", out="runs/1", eval_every=1, seed=1, max_time=1, **SMALL | {"generations": 10**9})
    es.plot("runs")
    assert "2 (1 unfinished)" in capsys.readouterr().out
