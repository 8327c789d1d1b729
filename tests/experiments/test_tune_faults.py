"""A study whose workers stall or die, whose environment changes the folder, or whose code is edited."""

from pathlib import Path

import pytest

import es_engine as es

TASK = """
import ctypes, os, signal, time
import numpy as np
from gymnasium.spaces import Box
import es_engine as es
from es_engine.cluster import launcher_rank

calls = 0

@es.episode(Box(-1, 1, (1,)), Box(-1, 1, (1,)), max_steps=1)
def task(policy, seed):
    global calls
    calls += 1
    if "FAULT" in os.environ and launcher_rank() == 1 and calls == 12 and not os.path.exists("fault"):
        open("fault", "w").close()
        exec(os.environ["FAULT"])
    if "FAULT" in os.environ and launcher_rank() == 0 and calls == 1:
        while not os.path.exists("fault"):  # The master must not do all the work before its worker is ready.
            time.sleep(0.05)
    return OFFSET - abs(float(policy.act(np.ones(1))[0]) - 0.5) + seed % 7
"""
SETTINGS = {"policy": "linear", "population": 4, "generations": 6, "eval_every": 2, "eval_episodes": 1}
SETTINGS |= {"trials": 3, "seeds": 1, "finalists": 0, "checkpoint_every": 0}
FLAGS = [f"--{key.replace('_', '-')}={value}" for key, value in SETTINGS.items()]
FAULTS = {
    "for ever": "os.kill(os.getpid(), signal.SIGSTOP)",
    "dead": "os.kill(os.getpid(), signal.SIGKILL)",
    "briefly": "ctypes.PyDLL(None).sleep(4)",
    "long": "ctypes.PyDLL(None).sleep(15)",
}


def write_task(offset=0, more=""):
    Path("stalling.py").write_text(f"OFFSET = {offset}\n{TASK}\n{more}")


def tune(env="stalling.py:task", **keywords):
    return es.tune(env, **SETTINGS | {"prune": False, "out": "study", "quiet": True} | keywords)


@pytest.mark.parametrize(
    ("fault", "ranks"),
    [
        ("for ever", None),
        pytest.param("dead", None, marks=pytest.mark.slow),
        pytest.param("briefly", None, marks=pytest.mark.slow),
        pytest.param("long", None, marks=pytest.mark.slow),
        pytest.param("long", 2, marks=pytest.mark.slow),
        pytest.param("for ever", 2, marks=pytest.mark.slow),
    ],
)
def test_a_silent_or_dead_worker_changes_nothing(cli, outcome, fault, ranks):
    write_task()
    flags = [*FLAGS, "--no-prune", "--out=study", *([] if ranks else ["--workers=2"])]
    cli("es-tune", "stalling.py:task", *flags, ranks=ranks, variables={"FAULT": FAULTS[fault]})
    assert Path("fault").exists()
    assert tune(out="alone").trials == es.tune("study", quiet=True).trials
    runs = sorted(path.relative_to("alone") for path in Path("alone").glob("trials/*/*"))
    assert sorted(path.relative_to("study") for path in Path("study").glob("trials/*/*")) == runs
    for run in runs:
        assert outcome("study" / run) == outcome("alone" / run)


def test_a_study_stays_in_its_folder_if_the_environment_leaves_it(tmp_path):
    Path("scratch").mkdir()
    write_task(more=f"os.chdir({str(tmp_path / 'scratch')!r})")
    study = tune()
    assert study.finished
    assert list((tmp_path / "scratch").iterdir()) == []
    assert study.folder.samefile(tmp_path / "study")
    assert {"best.toml", "journal.jsonl", "study.png", "study.toml"} <= {path.name for path in study.folder.iterdir()}


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_edited_code_is_named_and_overwrite_starts_anew(monkeypatch):
    write_task()
    old = tune(trials=1)
    write_task(more="# a comment")
    assert tune(trials=1) == old
    write_task(offset=-500)
    with pytest.warns(RuntimeWarning, match="stalling.py has changed .* --overwrite"):
        tune(trials=1)

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    new = es.tune("study", overwrite=True, quiet=True)
    assert new.score == pytest.approx(old.score - 500)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert es.tune("study", overwrite=True, quiet=True) == new
    assert [path.name for path in Path("study/set-aside").iterdir()] == ["1"]
    assert Path("study/set-aside/1/best.toml").exists()
    (kept_code,) = Path("study/set-aside/1/code").rglob("stalling.py")
    assert kept_code.read_text().startswith("OFFSET = 0")

    monkeypatch.delenv("SLURM_RESTART_COUNT")
    assert tune(trials=1, generations=2, overwrite=True).finished
