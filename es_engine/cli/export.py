"""es-export: write a policy in a form that runs without es-engine."""

import signal
from typing import NoReturn

from es_engine.cli.command import Parser, is_first_rank, run_command

_DESCRIPTION = """\
Write a policy in a form that runs without es-engine, with its filter, memory and action decoding.
The export is checked against the policy in the run's environment, which imports any module of yours
that the run's settings name."""
_FORMATS = """\
formats, by the name of OUT:
  policy.py       one Python file that needs NumPy alone
  policy.c        one C99 file that needs no library; checked with the compiler in CC, or else cc
  policy.npz      the weights, the filter and the decoding as named NumPy arrays
  policy.keras    a Keras model
  policy.onnx     an ONNX graph
  policy.pt       a PyTorch state_dict: only the weights, with the filter folded in
  policy/         a TensorFlow SavedModel"""


def main() -> NoReturn:
    run_command(_export)


def _export() -> int:
    parser = Parser("es-export", _DESCRIPTION, _FORMATS)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder, its policy.h5, or its checkpoint.h5 for the latest centre")
    add("out", metavar="OUT", help="the file or folder to write")
    add("--policy", metavar="NAME", help="which policy, if the run has several")
    add("--env", metavar="ENV", help="check in this environment, in place of the run's own")
    add("--float32", action="store_true", help="use no float64 in an ONNX or C file, for hardware without it")
    arguments = parser.parse()
    if is_first_rank():
        from es_engine.experiments.export import export

        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the draft is removed, as after Ctrl-C
        print(
            export(arguments.run, arguments.out, policy=arguments.policy, env=arguments.env, float32=arguments.float32)
        )
    return 0
