"""es-plot: draw the learning curves of runs, or the progress of searches."""

from typing import NoReturn

from es_engine.cli.command import Parser, is_first_rank, run_command

_DESCRIPTION = """\
Draw learning curves, with a panel for each environment, and print the final returns.
Runs that differ only in their seed make one median with a band. A single run gets diagnostics.
A search of es-minimize or es.minimize gets its best value, its failures and its parameters."""


def main() -> NoReturn:
    run_command(_plot)


def _plot() -> int:
    parser = Parser("es-plot", _DESCRIPTION)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run folder, finished or not, or a folder that holds runs")
    add("--out", default="curves.png", metavar="FILE", help="a .png, .pdf, .svg or .jpg (default: curves.png)")
    add(
        "--x",
        default="steps",
        metavar="AXIS",
        help="steps (the default), generations or time. A search's steps are evaluations",
    )
    add(
        "--y",
        metavar="METRIC",
        help="any key of metrics.jsonl (default: eval_return, or else return_mean; for searches, the best value)",
    )
    arguments = parser.parse()
    if is_first_rank():
        from es_engine.experiments.plots.plot import plot
        from es_engine.training.display import say

        plot(arguments.runs, arguments.out, x=arguments.x, y=arguments.y)
        say(f"Wrote {arguments.out}")
    return 0
