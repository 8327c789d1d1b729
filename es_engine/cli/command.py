"""What every command shares: parsing, one message for a whole MPI job, and the exit status."""

import argparse
import os
import re
import select
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import es_engine
from es_engine.cluster import launcher_rank, limit_threads
from es_engine.errors import EngineError, UsageError, out_of_memory, unknown
from es_engine.exits import FAILED as FAILED
from es_engine.exits import RESUMABLE
from es_engine.search.job_report import report_exit, start_report
from es_engine.user_code import engine_block

BAD_USAGE = 2
INTERRUPTED = 130

_STDOUT = 1  # the file descriptor


class _ParserExit(SystemExit):
    """Ends a command after --help or --version."""


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `UsageError`, suggests the nearest flag, and prints on the first rank only."""

    def __init__(self, prog: str, description: str, epilog: str | None = None) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, description=description, epilog=epilog, formatter_class=formatter, allow_abbrev=False)
        self._help_on_demand: dict[argparse.Action, Callable[[], str]] = {}
        self.add_argument("--version", action="version", version=f"es-engine {es_engine.__version__}")

    def parse(self) -> argparse.Namespace:
        """Parse this process's command line."""
        words = _with_negative_values_joined(sys.argv[1:])
        arguments, unknown_words = self.parse_known_intermixed_args(words)
        for word in unknown_words:
            if word.startswith("-"):
                raise self._unknown_flag_error(word.partition("=")[0])
        if unknown_words:
            self.error(f"unexpected argument {unknown_words[0]!r}")
        return arguments

    def help_on_demand(self, flag: argparse.Action, make_help: Callable[[], str]) -> None:
        """Give a flag a help text that needs a slow import. Only --help then pays for it."""
        self._help_on_demand[flag] = make_help

    def format_help(self) -> str:
        for flag, make_help in self._help_on_demand.items():
            flag.help = make_help()
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise _ParserExit(status)

    def _unknown_flag_error(self, word: str) -> UsageError:
        # argparse has no public list of a parser's flags.
        flags = [flag for flag in self._option_string_actions if flag.startswith("--")]
        if word in ("-n", "-np") and "--workers" in flags:
            return UsageError(f"unknown flag {word!r}; did you mean '--workers', or `mpirun {word} N {self.prog}`?")
        if "--set" in flags:
            from es_engine.training.config.keys import setting_named

            key = setting_named(word.lstrip("-"))
            if key == "env":
                return UsageError(f"unknown flag {word!r}; the environment needs none, as in `{self.prog} Hopper-v5`")
            if key and "." in key:
                return UsageError(f"unknown flag {word!r}; did you mean '--set {key}=VALUE'?")
        return unknown("flag", word, flags)

    def _print_message(self, message: str, file: Any = None) -> None:
        # argparse prints --help and --version through this method, and has no public one for both.
        if is_first_rank():
            super()._print_message(message, file)


def is_first_rank() -> bool:
    """Whether this process speaks for the job. Without a launcher, it does."""
    return launcher_rank() == 0


def run_command(body: Callable[[], int]) -> NoReturn:
    """Run a command, and exit with the status that it returns or that its error stands for."""
    start_report()
    limit_threads()
    warnings.showwarning = _show_warning
    status = 0
    try:
        with engine_block():
            status = body()
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except (Exception, SystemExit) as error:  # If a user's module exits, the command has not finished.
        status = report_error(error) or status
    report_exit(status)
    # MPICH combines the statuses of all ranks with a bitwise OR, so only the first rank gives one.
    sys.exit(status if is_first_rank() else 0)


def report_error(error: BaseException) -> int:
    """Say what went wrong and return the exit status. That is 0 if the exception stands for no failure."""
    if isinstance(error, _ParserExit):
        return 0
    if isinstance(error, SystemExit) and error.code == RESUMABLE:
        return RESUMABLE
    if isinstance(error, BrokenPipeError) and _reader_has_left():
        # This happens in `es-train | head`. Python flushes stdout at exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    error = out_of_memory(error) or error
    if isinstance(error, EngineError):
        _print_once(f"error: {error}")
    else:
        _print_once("".join(traceback.format_exception(error)).rstrip())
    return BAD_USAGE if isinstance(error, UsageError) else FAILED


def _reader_has_left() -> bool:
    """Whether the broken pipe is standard output, and not an environment's own."""
    poll = select.poll()
    poll.register(_STDOUT, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _print_once(f"warning: {message}")


def _print_once(message: str) -> None:
    if is_first_rank():
        print(message, file=sys.stderr, flush=True)


def _with_negative_values_joined(words: list[str]) -> list[str]:
    """Turn `--target-return -1e3` into `--target-return=-1e3`, because argparse would take the value for a flag."""
    joined: list[str] = []
    for word in words:
        previous = joined[-1] if joined else ""
        awaits_value = previous.startswith("--") and "=" not in previous
        if awaits_value and re.match(r"-\.*\d", word):
            joined[-1] = f"{previous}={word}"
        else:
            joined.append(word)
    return joined
