"""Runs of `es-train` on the environment of troubled.py, and the undisturbed run that they must equal."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import es_engine as es

ENV = f"{Path(__file__).with_name('troubled.py')}:Troubled"
SETTINGS = {"algorithm": "openai", "policy": "linear", "population": 16, "eval_every": 3, "eval_episodes": 2}
GENERATIONS = 30


class Runs:
    """Starts the runs of one test. They write to its folder `run`, unless `out` names another."""

    def __init__(self, launch, outcome, parent):
        self._launch = launch
        self._outcome = outcome
        self._parent = parent
        self.folder = parent / "run"

    def arguments(self, generations=GENERATIONS, out="run"):
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in SETTINGS.items()]
        return [ENV, *flags, f"--generations={generations}", "--out", out]

    def start(self, *flags, trouble="", how="alone", ranks=3, variables=None, generations=GENERATIONS, **options):
        command = [sys.executable, "-c", "from es_engine.cli.train import main; main()"]
        command += [*self.arguments(generations), *flags]
        if how == "workers":
            command += ["--workers", ranks]
            how = "alone"
        return self._launch(command, ranks, how, variables={"TROUBLE": trouble, **(variables or {})}, **options)

    def start_stuck(self, *flags, **options):
        """A job in the middle of a generation that lasts until the file `go` appears."""
        job = self.start(*flags, trouble="endless", **options)
        job.wait_until((self._parent / "stuck").exists, 60)
        return job

    def train(self, generations=GENERATIONS, out="run", **settings):
        """In this process, without trouble."""
        return es.train(ENV, **SETTINGS, **settings, generations=generations, out=self._parent / out, quiet=True)

    def lines(self, out="run"):
        path = self._parent / out / "metrics.jsonl"
        if not path.exists():
            return []
        complete_lines = path.read_text().split("\n")[:-1]
        return [json.loads(line) for line in complete_lines]

    def assert_undisturbed(self, generations=GENERATIONS, out="run", **settings):
        """The run must equal one without trouble, and have left no temporary file."""
        self.train(generations, f"{out}-undisturbed", **settings)
        assert self._outcome(self._parent / out) == self._outcome(self._parent / f"{out}-undisturbed")
        assert not list((self._parent / out).glob(".*"))


@pytest.fixture
def runs(launch, outcome, tmp_path):
    return Runs(launch, outcome, tmp_path)


class Hosts:
    """`within` starts a command beside the three hosts of private-hosts.sh, which end with it."""

    def __init__(self, folder):
        self.folder = folder
        private = ["unshare", "--net", "--pid", "--ipc", "--fork", "--kill-child", "--mount-proc"]
        self.within = [*private, "bash", Path(__file__).with_name("private-hosts.sh"), folder]


@pytest.fixture
def hosts():
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("needs root, and: apt-get install iproute2")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # tmp_path is too long for a socket
        yield Hosts(Path(folder))
