"""es-train and es-eval as real jobs."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import es_engine as es

LINE = f"{Path(__file__).parent.parent / 'training' / 'toys.py'}:Line"


def returns_in_gymnasium(folder, name, seeds):
    env = gymnasium.make(name)
    policy = es.load_policy(folder)
    returns = []
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        over = False
        total = 0.0
        policy.reset()
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            over = terminated or truncated
            total += reward
        returns.append(total)
    return returns


@pytest.mark.parametrize("ranks", [None, 2, pytest.param(64, marks=pytest.mark.slow)])
def test_no_arguments_solve_cartpole(cli, ranks):
    done = cli("es-train", ranks=ranks)
    (folder,) = Path("runs").iterdir()
    assert np.mean(returns_in_gymnasium(folder, "CartPole-v1", range(100))) >= 475
    for part in ("CartPole-v1", "runner     compiled", "parameters", f"{ranks or 1} on 1 node", "steps/s", "Finished"):
        assert part in done.stdout
    assert "\x1b" not in done.stdout
    assert ("--workers" in done.stdout) == (ranks is None)
    assert "finished already" in cli("es-train").stdout


def test_weights_are_the_same_on_any_ranks_and_after_a_resume(cli, outcome):
    line = ["es-train", "Hopper-v5", "--algorithm", "openai", "--policy", "mlp:8", "--population", 12, "--quiet"]
    line += ["--eval-every", 3, "--eval-episodes", 2, "--set", "actions.noise=0.01", "--set", "rollout.max_steps=60"]
    line += ["--set", "rollout.min_steps=800", "--generations"]
    cli(*line, 10, "--out", "one")
    cli(*line, 10, "--out", "five", ranks=5)
    cli(*line, 10, "--out", "nodes", ranks=4, variables={"MPIR_CVAR_NUM_CLIQUES": "2"})
    cli(*line, 5, "--out", "parts", ranks=2)
    cli(*line, 10, "--out", "parts", "--workers", 3)
    for folder in ("five", "nodes", "parts"):
        assert outcome(folder) == outcome("one")


def test_an_exception_on_a_worker_ends_the_job_with_one_traceback(cli):
    line = ["es-train", LINE, "--env-arg", "fault=exception elsewhere", "--env-arg", "trigger=run/checkpoint.h5"]
    done = cli(*line, "--out", "run", "--population", 400, ranks=3, status=1)
    assert done.stderr.count("Traceback") == 1
    assert re.search(r"rank [12] failed.*the toy broke.*seed \d+", done.stderr, re.DOTALL)
    assert es.load_policy("run/checkpoint.h5").weights.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["CartPol-v1"], "did you mean 'CartPole-v1'"), (["--sigm", "1"], "did you mean '--sigma'")],
)
def test_a_mistake_gives_one_message_for_the_job(cli, arguments, message, tmp_path):
    done = cli("es-train", *arguments, ranks=3, status=2)
    assert len(done.stderr.splitlines()) == 1
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


def test_idle_ranks_get_a_warning(cli):
    done = cli("es-train", LINE, "--population", 2, "--generations", 1, "--target-return", "-1e-9", ranks=3)
    assert done.stderr.count("warning: there are 3 ranks but only 2 episodes") == 1


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "ranks"), [([], 2), (["--workers", 2], None)])
def test_every_rank_logs_and_the_level_is_not_stored(cli, flags, ranks):
    line = ["es-train", LINE, "--population", 400, "--generations", 20, "--out", "run", "--quiet"]
    done = cli(*line, "--log-level", "debug", *flags, ranks=ranks)
    assert set(re.findall(r" rank (\d) DEBUG ", done.stderr)) == {"0", "1"}
    assert "log_level" not in Path("run/config.toml").read_text()


def test_a_launcher_says_that_it_ignores_the_workers_of_a_file(cli):
    Path("a.toml").write_text("workers = 8")
    done = cli("es-train", "a.toml", "--generations", 1, ranks=1)
    assert "workers = 8: the file's value is ignored" in done.stdout


def test_a_terminal_gets_a_live_display():
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("es-train"), "--generations", "300"]
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # the terminal has closed
            while True:
                shown += os.read(ours, 65536)
    os.close(ours)
    assert process.returncode == 0
    assert "━".encode() in shown
    assert b"left" in shown


def test_es_eval_gives_the_returns_of_gymnasium(cli):
    es.train("Pendulum-v1", generations=3, out="run", quiet=True)
    report = json.loads(cli("es-eval", "run", "--episodes", 5, "--seed", 7, "--json", ranks=2).stdout)
    assert report["returns"] == pytest.approx(returns_in_gymnasium("run", "Pendulum-v1", range(7, 12)))
    assert "nowhere" in cli("es-eval", "nowhere", status=2).stderr


def test_a_script_trains_a_local_factory_on_workers(cli, outcome):
    script = "import es_engine as es, gymnasium, sys\ng = 5.0\nmake = lambda: gymnasium.make('Pendulum-v1', g=g)\n"
    script += "run = es.train(make, population=8, generations=2, quiet=True, **eval(sys.argv[1]))\n"
    Path("script.py").write_text(script + "print(len(run.metrics), run.policy.weights.sum())")
    alone = cli("python", "script.py", "dict(out='a', workers=2)").stdout
    assert cli("python", "script.py", "dict(out='b')", ranks=2).stdout.split() == alone.split() * 2
    assert outcome("a") == outcome("b")


@pytest.mark.slow
def test_eight_ranks_hold_one_noise_table(launch):
    command = [Path(sys.executable).with_name("es-train"), LINE, "--population", 2000, "--out", "run"]
    job = launch([*command, "--set", "optimizer.table_size=5e7", "--timesteps", "1e12"], ranks=8)

    def tables():
        maps = (area for process in job.processes() for area in process.memory_maps(grouped=False))
        return [area for area in maps if area.size >= 2e8 and area.rss]

    job.wait_until(lambda: Path("run/checkpoint.h5").exists() and len(tables()) == 8, 300)
    assert sum(area.pss for area in tables()) < 3e8  # the ranks are read one after another


def test_a_quiet_mujoco_run_prints_and_leaves_nothing_else(cli, tmp_path):
    done = cli("es-train", "HalfCheetah-v5", "--generations", 1, "--eval-every", 0, "--quiet", "--out", "run")
    assert (done.stdout, done.stderr) == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
