"""The six locomotion tasks, and a trained policy for each."""

from pathlib import Path
from typing import NamedTuple

import es_engine as es


class Robot(NamedTuple):
    """The settings that the benchmarks use for one task."""

    sigma: float  # for the timed generations, as in the ARS paper
    training: dict  # the settings that train its policy, on top of the default preset


HUMANOID = {
    "preset": "none",
    "algorithm": "ars",
    "policy": "linear",
    "optimizer": {"population": 464, "top": 232, "sigma": 0.0075, "learning_rate": 0.02},
    "rollout": {"reward_shift": 5},
    "filter": {"clip": 5},
    "actions": {"squash": "clip"},
    "network": {"bias": False},
    "timesteps": 60e6,
    "target_return": 6400,
}
ROBOTS = {
    "Hopper": Robot(0.025, {}),
    "Walker2d": Robot(0.025, {}),
    "HalfCheetah": Robot(0.03, {}),
    "Swimmer": Robot(0.01, {}),
    "Ant": Robot(0.025, {}),
    "Humanoid": Robot(0.0075, HUMANOID),
}


def add_arguments(parser):
    parser.add_argument("robots", nargs="*", default=list(ROBOTS))
    parser.add_argument("--out", type=Path, default=Path("runs/physics"), help="keeps the trained policies")
    return parser


def trained_policy(name, out):
    """The folder of a finished run. The first call trains it."""
    return es.train(f"{name}-v5", physics="simd", out=out / name, quiet=True, **ROBOTS[name].training).folder
