"""es-minimize: fit the parameters of an outside program."""

import argparse
import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NoReturn

from es_engine.cli.command import FAILED, Parser, is_first_rank, run_command
from es_engine.cli.flags import add_rank_flags, number, start_logging
from es_engine.cluster import current_launch
from es_engine.errors import UsageError
from es_engine.optimizers import optimizer_class, option_names
from es_engine.optimizers.options import unknown_option
from es_engine.quantities import count
from es_engine.search.calls import CallStatus
from es_engine.search.default_algorithm import DEFAULT_ALGORITHM
from es_engine.search.folder import CONFIG_FILE
from es_engine.search.minimize import check_keywords, minimize
from es_engine.search.programs.config import SEARCH_KEYS, FitConfig, read_config
from es_engine.search.programs.display import FitDisplay
from es_engine.search.programs.objective import ProgramObjective
from es_engine.search.programs.program import output_files, shown_files
from es_engine.search.stopping import RESUMABLE

_EXAMPLES = """\
examples:
  es-minimize fit.toml --dry-run                 make one call, and show it
  es-minimize fit.toml --workers 8               on eight cores of this machine
  mpirun -n 64 es-minimize fit.toml --population 64 --overlap 1 --out runs/fit

fit.toml:
  command = ["./simulate", "--rate={rate}", "input.txt"]
  templates = {"input.txt" = "input.template"}
  timeout = "10m"
  max_evaluations = 2000
  [parameters]
  rate = {low = 1e-5, high = 1.0, log = true}
  cells = {low = 2, high = 60, type = "integer"}
  solver = ["rk4", "euler"]

The value is the last line that the program prints. The same command again resumes the search.
Exit status: 0 finished, 75 stopped early and resumable, 2 bad usage or settings, 1 failed."""


def main() -> NoReturn:
    run_command(_minimize)


def _minimize() -> int:
    arguments = _parser().parse()
    start_logging(arguments)
    path = Path(arguments.file).expanduser()
    config = read_config(path)
    keywords = _keywords(config, arguments)
    if arguments.dry_run:
        check_keywords(config.space.parameters, **keywords)
        return _dry_run(config) if is_first_rank() else 0
    if arguments.out == "":
        raise UsageError("--out must be the path of a folder, got ''")
    out = Path("runs", path.stem) if arguments.out is None else Path(arguments.out).expanduser()
    if path.resolve() == (out / CONFIG_FILE).resolve():
        raise UsageError(f"the run folder has a {CONFIG_FILE} of its own; rename {path}, or give another --out")
    objective = ProgramObjective(
        config.program,
        out,
        keep_calls=config.keep_calls,
        repeat_slow_calls=config.repeat_slow_calls,
        send=arguments.workers is not None,
    )
    display = FitDisplay(objective, _ranks(arguments.workers), arguments.quiet)
    try:
        result = minimize(
            objective,
            config.space.parameters,
            out=out,
            overwrite=arguments.overwrite,
            workers=arguments.workers,
            callbacks=display,
            **keywords,
        )
    except KeyboardInterrupt:
        return RESUMABLE
    return display.status_after(result) if is_first_rank() else 0


def _ranks(workers: int | None) -> int:
    launch = current_launch()
    if launch is not None and launch.size:
        return workers or launch.size
    return workers or 1


def _keywords(config: FitConfig, arguments: argparse.Namespace) -> dict[str, Any]:
    """For `minimize`. A flag replaces the setting of its name."""
    flags = {key: value for key, value in vars(arguments).items() if key in SEARCH_KEYS and value is not None}
    keywords = config.options | config.keywords | flags
    known = option_names(optimizer_class(keywords.get("algorithm", DEFAULT_ALGORITHM)))
    for name in config.options:
        if name not in known:
            if name in SEARCH_KEYS:
                raise UsageError(f"{name} stands below [optimizer]; move it above the first table")
            raise unknown_option("option under [optimizer]", name, known)
    return keywords


def _dry_run(config: FitConfig) -> int:
    """Call the program at the start. The folder stays only if the call fails."""
    program = config.program
    point = config.space.point(config.space.start_row())
    folder = Path(tempfile.mkdtemp(prefix="es-minimize-"))
    program.write_inputs(folder, point, evaluation=1)
    print(f"Command: {shlex.join(program.command_for(point, evaluation=1))}")
    if program.inputs:
        print(shown_files(folder, list(program.inputs)))
    sys.stdout.flush()
    began = time.monotonic()
    result = program.run(folder, point, evaluation=1)
    seconds = time.monotonic() - began
    print(shown_files(folder, output_files(program)) or "It printed nothing.")
    if result.status != CallStatus.OK:
        print(f"The call failed after {seconds:.3g} s ({result.status}): {result.reason}\nIts files are in {folder}")
        return FAILED
    shutil.rmtree(folder, ignore_errors=True)
    value, *constraints = result.numbers
    print(
        f"Value: {value}" + (f", with the constraints {constraints}" if constraints else "") + f", in {seconds:.3g} s"
    )
    return 0


def _parser() -> Parser:
    parser = Parser(
        "es-minimize", "Find the parameters for which an outside program gives the lowest value.", _EXAMPLES
    )
    parser.add_argument("file", metavar="FILE", help="a TOML file with the command and the parameters")
    add = parser.add_argument_group("the search (a flag replaces the file's setting)").add_argument
    add("--max-evaluations", type=count, metavar="N", help="calls in the whole search")
    add("--target", type=number, metavar="X", help="stop at a value this low")
    add("--population", type=count, metavar="N", help="calls in a generation; take at least the number of ranks")
    add("--overlap", type=count, metavar="N", help="later generations that run beside the oldest (default: 0)")
    add("--seed", type=count, metavar="N", help="default: 0")
    add = parser.add_argument_group("how to run").add_argument
    add("--dry-run", action="store_true", help="make one call at the start, show it, and write no run folder")
    add("--max-time", metavar="TIME", help="save and exit 75 after this long: 90, 45s, 3h50m, 03:50:00")
    add("--out", metavar="FOLDER", help="the run folder (default: under runs/, named as the file)")
    add("--overwrite", action="store_true", help="set the search in that folder aside; begin again")
    add_rank_flags(add)
    add("--quiet", action="store_true", help="print only warnings and errors")
    return parser
