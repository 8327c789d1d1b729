"""What every command shares: one message for a job, and the exit status."""

import argparse
import os
import select
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import es_engine
from es_engine.cluster import launcher_rank, limit_threads
from es_engine.errors import EngineError, UsageError, unknown
from es_engine.search.stopping import RESUMABLE

FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130


class _Answered(SystemExit):
    """Ends a command after --help or --version."""


class Parser(argparse.ArgumentParser):
    """Raises `UsageError`, suggests the nearest flag, and prints on the first rank only."""

    def __init__(self, prog: str, description: str, epilog: str | None = None) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, description=description, epilog=epilog, formatter_class=formatter, allow_abbrev=False)
        self.add_argument("--version", action="version", version=f"es-engine {es_engine.__version__}")

    def parse(self) -> argparse.Namespace:
        arguments, rest = self.parse_known_intermixed_args(_with_negative_values_joined(sys.argv[1:]))
        for word in rest:
            if word.startswith("-"):
                raise self._unknown_flag(word.partition("=")[0])
        if rest:
            self.error(f"unexpected argument {rest[0]!r}")
        return arguments

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise _Answered(status)

    def _unknown_flag(self, word: str) -> UsageError:
        flags = [flag for flag in self._option_string_actions if flag[1] == "-"]
        if word in ("-n", "-np") and "--workers" in flags:
            return UsageError(f"unknown flag {word!r}; did you mean '--workers', or `mpirun {word} N {self.prog}`?")
        if "--set" in flags:
            from es_engine.training.config.schema import setting_named

            key = setting_named(word.lstrip("-"))
            if key == "env":
                return UsageError(f"unknown flag {word!r}; the environment needs none, as in `{self.prog} Hopper-v5`")
            if key and "." in key:
                return UsageError(f"unknown flag {word!r}; did you mean '--set {key}=VALUE'?")
        return unknown("flag", word, flags)

    def _print_message(self, message: str, file: Any = None) -> None:
        if not launcher_rank():
            super()._print_message(message, file)


def run_command(body: Callable[[], int]) -> NoReturn:
    """Run a command and exit. Other ranks leave the message and the status to the first: MPICH ORs the statuses."""
    limit_threads()
    warnings.showwarning = _show_warning
    status = 0
    try:
        status = body()
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except (Exception, SystemExit) as error:  # the exit of a user's module must not pass for a finished command
        status = _report(error) or status
    sys.exit(0 if launcher_rank() else status)


def _report(error: BaseException) -> int:
    """Say what went wrong, if anything did, and give the exit status."""
    if isinstance(error, _Answered):
        return 0
    if isinstance(error, SystemExit) and error.code == RESUMABLE:
        return RESUMABLE
    if isinstance(error, BrokenPipeError) and _reader_has_left():
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    if not launcher_rank():
        readable = isinstance(error, EngineError)
        print(f"error: {error}" if readable else traceback.format_exc().rstrip(), file=sys.stderr, flush=True)
    return BAD_USAGE if isinstance(error, UsageError) else FAILED


def _reader_has_left() -> bool:
    """Whether the broken pipe is standard output, and not an environment's own."""
    poll = select.poll()
    poll.register(1, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if not launcher_rank():
        print(f"warning: {message}", file=sys.stderr, flush=True)


def _with_negative_values_joined(words: list[str]) -> list[str]:
    """argparse would take the value in `--target-return -1e3` for a flag."""
    joined: list[str] = []
    for word in words:
        negative = word[:1] == "-" and word[1:].lstrip(".")[:1].isdigit()
        if negative and joined and joined[-1].startswith("--") and "=" not in joined[-1]:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
