"""Exit statuses and messages that every command shares."""

import subprocess
import sys

import pytest

from es_engine.cli import command
from es_engine.cli.flags import add_training_flags
from es_engine.errors import UsageError
from es_engine.training.algorithms import ALGORITHM_NAMES


@pytest.mark.parametrize(("error", "status"), [(BrokenPipeError(), 1), (SystemExit(0), 1), (SystemExit(75), 75)])
def test_an_environments_fault_does_not_pass_for_success(error, status, capsys):
    with pytest.raises(type(error)) as raised:
        raise error
    assert command.report_error(raised.value) == status
    assert ("Traceback" in capsys.readouterr().err) == (status == 1)


def test_a_reader_that_leaves_does_not_change_the_status():
    script = "from es_engine.cli.command import run_command; run_command(lambda: print('x') or 75)"
    with subprocess.Popen([sys.executable, "-E", "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 75


@pytest.mark.parametrize(
    ("flag", "advice"),
    [("--max-steps", "--set rollout.max_steps="), ("-n", "--workers"), ("--env", "es-train Hopper-v5")],
)
def test_an_unknown_flag_points_to_the_right_way(flag, advice, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["es-train", flag, "4"])
    with pytest.raises(UsageError, match=advice):
        add_training_flags(command.Parser("es-train", "")).parse()


def test_the_help_names_every_algorithm(monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    text = add_training_flags(command.Parser("es-train", "")).format_help()
    assert [name for name in ALGORITHM_NAMES if name not in text] == []


@pytest.mark.parametrize("program", ["es-train", "es-check", "es-tune", "es-compare", "es-eval"])
def test_a_command_that_uses_ranks_checks_its_log_level(cli, program):
    done = cli(program, "CartPole-v1", "--log-level", "debg", status=2)
    assert "did you mean 'debug'" in done.stderr
