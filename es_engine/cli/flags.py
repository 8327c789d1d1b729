"""The flags that several commands share."""

import argparse
from collections.abc import Callable
from typing import Any

from es_engine.assignments import assignment
from es_engine.cli.command import Parser
from es_engine.cluster import LOG_LEVELS, configure_logging
from es_engine.quantities import count

AddFlag = Callable[..., argparse.Action]
"""The `add_argument` method of a parser, or of one of its groups."""
POLICY_HELP = "linear, mlp:64,64, gru:32, lstm:32, cnn, keras:FILE, keras:module:factory or torch:module:factory"


def add_training_flags(parser: Parser) -> Parser:
    """The arguments of es-train, which es-check and es-tune take too. A flag that is not given is None."""
    parser.add_argument(
        "target", nargs="?", metavar="ENV", help="a Gymnasium id, module:factory, a TOML file or a run folder"
    )
    add = parser.add_argument_group("what to train").add_argument
    algorithm = add("--algorithm", metavar="NAME")
    parser.help_on_demand(algorithm, algorithm_help)
    add("--policy", metavar="NAME", help=POLICY_HELP)
    return add_setting_flags(parser, add)


def add_setting_flags(parser: Parser, add: AddFlag) -> Parser:
    """The flags of es-train other than the task, the algorithm and the policy. `add` is for those on what to train."""
    _add_problem_flags(add)
    _add_stop_flags(parser)
    _add_running_flags(parser)
    return parser


def add_rank_flags(add: AddFlag) -> None:
    """The flags of every command that can use several ranks."""
    add("--workers", type=count, metavar="N", help="processes to use on this machine; needs no MPI")
    add("--log-level", metavar="LEVEL", help=f"log to stderr on every rank: {', '.join(LOG_LEVELS)} (default: no log)")


def start_logging(arguments: argparse.Namespace) -> None:
    """Act on --log-level. Every rank must call this before it opens a pool."""
    configure_logging(arguments.log_level)


def training_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings among the flags, as the keywords of `es.train`. The first argument is `arguments.target`."""
    not_settings = ("target", "log_level", "list_presets", "env_arg", "set")
    keywords = {name: value for name, value in vars(arguments).items() if name not in not_settings}
    keywords["env_args"] = assignments("--env-arg", arguments.env_arg)
    keywords["set"] = assignments("--set", arguments.set)
    return keywords


def assignments(flag: str, texts: list[str]) -> dict[str, Any]:
    """The values of a KEY=VALUE flag, which may be repeated."""
    return dict(assignment(flag, text) for text in texts)


def _add_problem_flags(add: AddFlag) -> None:
    add("--warm-start", metavar="RUN", help="begin from the policy saved in a run folder or file")
    add("--preset", metavar="NAME", help="a named set of settings")
    add("--env-arg", action="append", default=[], metavar="KEY=VALUE", help="an argument for the environment")
    add("--population", metavar="N", help="candidates in a generation; a mirrored pair counts as two")
    add("--sigma", type=number, metavar="X", help="the size of the perturbations")
    add("--learning-rate", type=number, metavar="X", help="the size of the steps")
    add("--overlap", metavar="N", help="later generations that run beside the oldest (default: 0)")
    add("--seed", metavar="N", help="default: 0")
    add("--no-compile", action="store_true", help="step Gymnasium's environment even where a compiled task exists")
    add("--physics", metavar="NAME", help="for MuJoCo tasks: simd, mujoco, or auto (default) for simd where it can")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="any setting of docs/configuration.md")


def _add_stop_flags(parser: Parser) -> None:
    title = "when to stop (at the first one reached; giving any replaces those of the preset or file)"
    add = parser.add_argument_group(title).add_argument
    add("--generations", metavar="N", help="in the whole run")
    add("--timesteps", metavar="N", help="training steps in the whole run, such as 5e7")
    add("--target-return", metavar="X", help="the evaluation's mean return")


def _add_running_flags(parser: Parser) -> None:
    add = parser.add_argument_group("how to run").add_argument
    add("--max-time", metavar="TIME", help="save and exit 75 after this long: 90, 45s, 3h50m, 03:50:00")
    add("--eval-every", metavar="N", help="in generations; 0 for never (default: within a tenth of the steps)")
    add("--eval-episodes", metavar="N", help="in each evaluation (default: 10)")
    add("--info", action="append", metavar="NAME", help="a number in each step's info for the evaluations to report")
    add("--checkpoint-every", metavar="TIME", help="default: 60s; there is always one at the end")
    add("--tensorboard", action="store_true", default=None, help="also write the metrics for TensorBoard")
    add("--out", metavar="FOLDER", help="the run folder (default: under runs/, named from the settings)")
    add("--overwrite", action="store_true", default=None, help="set the run in that folder aside; begin again")
    add_rank_flags(add)
    add("--quiet", action="store_true", default=None, help="print only warnings and errors")


def algorithm_help() -> str:
    from es_engine.training.algorithms import ALGORITHM_HELP

    return ALGORITHM_HELP


def number(text: str) -> Any:
    """A float. Text that is no number is left as it is, for the check that can name the setting."""
    try:
        return float(text)
    except ValueError:
        return text
