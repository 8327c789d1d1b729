"""An outside program: how to call it for a point, and where its numbers are."""

import errno
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from es_engine.cluster import STOP_SIGNALS
from es_engine.search.calls import CallStatus
from es_engine.search.folder import STDERR_FILE, STDOUT_FILE
from es_engine.search.programs.output import NoNumberError, numbers_in, tail
from es_engine.search.programs.process import ProcessEnd, run_process
from es_engine.search.programs.template import Template

EVALUATION = "evaluation"  # a placeholder for the call's number, which can serve as a seed
_SHELLS_SIGNAL_OFFSET = 128  # A shell exits with this plus the number of the signal that killed its command.
_SHOWN_LINES = 20
_SHOWN_WIDTH = 300


class InputFile(NamedTuple):
    """A file of each call's folder."""

    template: Template
    mode: int  # that of the template, so that a script stays executable


class ProgramResult(NamedTuple):
    """What one call gave."""

    numbers: list[float]  # the value, then the constraints. Empty after a failure.
    status: CallStatus = CallStatus.OK
    reason: str = ""
    was_told_to_stop: bool = False  # by a signal that the whole job may have got


@dataclass(frozen=True)
class OutsideProgram:
    """Its fields come from the TOML file: see config.py."""

    words: list[str]  # the command as it was written
    command: list[Template]
    inputs: dict[str, InputFile]  # by their paths in the call's folder
    files: dict[str, Path]  # the templates, and what the command names with ./, as they were written
    result: str | None
    result_label: str | None
    constraints: int
    timeout: float | None

    def command_for(self, point: Mapping[str, Any], evaluation: int) -> list[str]:
        return [word.filled({EVALUATION: evaluation, **point}) for word in self.command]

    def write_inputs(self, folder: Path, point: Mapping[str, Any], evaluation: int) -> None:
        for name, (template, mode) in self.inputs.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(template.filled({EVALUATION: evaluation, **point}).encode(errors="surrogateescape"))
            path.chmod(mode)

    def run(self, folder: Path, point: Mapping[str, Any], evaluation: int) -> ProgramResult:
        """Make one call in a folder that has its inputs."""
        command = self.command_for(point, evaluation)
        try:
            end = run_process(command, folder, self.timeout)
        except OSError as error:
            return ProgramResult([], CallStatus.CRASH, f"cannot start {self.words[0]}: {_start_problem(error)}")
        if end.timed_out:
            return ProgramResult([], CallStatus.TIMEOUT, f"it ran longer than timeout, {self.timeout:g} s")
        result = self._read_result(folder) if end.status == 0 else _crash(end)
        return result._replace(was_told_to_stop=_was_told_to_stop(end))

    def _read_result(self, folder: Path) -> ProgramResult:
        place = self.result or "the output"
        try:
            text = tail(folder / (self.result or STDOUT_FILE))
            return ProgramResult(numbers_in(text, 1 + self.constraints, self.result_label, place))
        except OSError as error:
            return ProgramResult([], CallStatus.NO_NUMBER, f"cannot read {place}: {error.strerror}")
        except NoNumberError as error:
            return ProgramResult([], CallStatus.NO_NUMBER, str(error))


def shown_files(folder: Path, names: list[str]) -> str:
    """The last lines of those files of a call that have any, each under its name."""
    sections = []
    for name in names:
        lines = tail(folder / name).splitlines() if (folder / name).is_file() else []
        if lines:
            title = name if len(lines) <= _SHOWN_LINES else f"{name}, the last {_SHOWN_LINES} of {len(lines):,} lines"
            sections += [f"{title}:", *(f"    {line[:_SHOWN_WIDTH]}" for line in lines[-_SHOWN_LINES:])]
    return "\n".join(sections)


def output_files(program: OutsideProgram) -> list[str]:
    return [STDOUT_FILE, STDERR_FILE, *([program.result] if program.result else [])]


def _crash(end: ProcessEnd) -> ProgramResult:
    if end.status > 0:
        return ProgramResult([], CallStatus.CRASH, f"exit status {end.status}")
    return ProgramResult([], CallStatus.CRASH, f"killed by signal {-end.status} ({signal.strsignal(-end.status)})")


def _was_told_to_stop(end: ProcessEnd) -> bool:
    return end.group_was_signalled or -end.status in STOP_SIGNALS or end.status - _SHELLS_SIGNAL_OFFSET in STOP_SIGNALS


def _start_problem(error: OSError) -> str:
    if error.errno == errno.ENOENT:
        return "it, or the interpreter on its first line, was not found. Does that line end as on Windows?"
    if error.errno == errno.ENOEXEC:
        return "it is no program for this machine. A script needs a first line such as #!/bin/sh"
    return str(error.strerror)
