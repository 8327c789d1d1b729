"""Starts the entry points on the simulator of unruly.py."""

import shutil
import sys
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent
_RUN = ["unruly.py:Unruly", "--policy=linear", "--population=8", "--eval-episodes=2", "--out=run", "--quiet"]
_IMPORTS = "import os, es_engine as es; workers = int(os.environ.get('WORKERS', 0)) or None; "
_SCRIPTS = {
    "es.train": "es.train('unruly.py:Unruly', policy='linear', population=8, generations={generations}, out='run', "
    "quiet=True, workers=workers)",
    "es.minimize": "import unruly; es.minimize(unruly.f, [1.0, 1.0], algorithm='openai', population=8, "
    "max_generations={generations}, out='run', workers=workers)",
    "es.Sampler": "s = es.Sampler('unruly.py:Unruly', 'linear', steps=64, envs=8, workers=workers); "
    "s.is_master and s.sample(); s.close()",
}


@pytest.fixture
def start(launch, tmp_path):
    """`start(entry, how, habit, when)`, where `how` is alone, workers, mpirun or tolerant. It returns the job."""
    shutil.copy(Path(__file__).with_name("unruly.py"), tmp_path)

    def start(entry, how="alone", habit="", when="episode", generations=10, flags=(), pause=0.0):
        variables = {"HABIT": habit, "WHEN": when, "PAUSE": str(pause)}
        if entry in _SCRIPTS:
            command = [sys.executable, "-c", _IMPORTS + _SCRIPTS[entry].format(generations=generations)]
            variables["WORKERS"] = "2" if how == "workers" else "0"
        else:
            arguments = ["run", "--episodes=40"] if entry == "es-eval" else [*_RUN, f"--generations={generations}"]
            command = [BIN / entry, *arguments, *flags, *(["--workers=2"] if how == "workers" else [])]
        return launch(command, 2, "alone" if how == "workers" else how, variables=variables)

    return start
