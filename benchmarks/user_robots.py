"""`es.Robot`: what the quadruped example learns, and how fast the examples train. Run it from the repository's root.

The speeds are measured as in physics.py.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

import es_engine as es
import harness
from es_engine.references import load_reference
from physics import Subject, against_mujoco, stock, timed_run

QUADRUPED = Subject("examples/quadruped/quadruped.py:robot", 0.04)
CHEETAH = Subject("examples/cheetah.py:cheetah", stock("HalfCheetah").sigma)
EPISODES = 100
TURNS = 21


def train_quadruped(seed, out):
    """Run the tutorial's command, and return its seconds."""
    began = time.monotonic()
    command = [Path(sys.executable).with_name("es-train"), "examples/quadruped/train.toml", "--workers", "2"]
    subprocess.run([*command, "--seed", str(seed), "--out", out, "--overwrite"], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def walk(env, policy, seed):
    """One episode on MuJoCo: how far the mean speed is from the command, and whether the robot fell."""
    observation, info = env.reset(seed=seed)
    robot = env.unwrapped
    start = robot.data.qpos[0]
    fell = is_over = False
    while not (fell or is_over):
        observation, _, fell, is_over, info = env.step(policy.act(observation))
    speed = (robot.data.qpos[0] - start) / robot.data.time
    return abs(speed - info["command"]), fell


def report_learning(arguments):
    env = load_reference(QUADRUPED.env)()
    rows = []
    for seed in arguments.seeds:
        out = arguments.out / f"quadruped-s{seed}"
        seconds = train_quadruped(seed, out)
        policy = es.load_policy(out)
        errors, falls = np.transpose([walk(env, policy, episode) for episode in range(EPISODES)])
        good = np.sum((errors <= 0.15) & (falls == 0))
        rows.append([seed, f"{seconds:.0f}", f"{errors.mean():.3f}", f"{errors.max():.3f}", f"{falls.sum():.0f}", good])
    harness.table(["seed", "seconds", "mean error", "worst error", "falls", "within 0.15 m/s, no fall"], rows)


def report_speed(arguments):
    harness.one_core()
    trained = arguments.out / f"quadruped-s{arguments.seeds[0]}"
    if not trained.exists():
        train_quadruped(arguments.seeds[0], trained)
    rows = []
    for stage, start in (("untrained", None), ("trained", str(trained / "policy.h5"))):
        _, simd_rate, mujoco_rate = against_mujoco(QUADRUPED, start)
        rows.append(
            [f"quadruped, {stage}", f"{simd_rate:,.0f}", f"{mujoco_rate:,.0f}", f"{simd_rate / mujoco_rate:.1f}"]
        )

    subjects = (CHEETAH, stock("HalfCheetah"))
    turns = [[timed_run(each, "simd", None, generations=8).rate for each in subjects] for _ in range(TURNS)]
    ours, theirs = np.median(turns, axis=0)
    rows.append(["cheetah", f"{ours:,.0f}", f"{theirs:,.0f}", f"{median(a / b for a, b in turns):.2f}"])
    harness.table(["robot", "steps/s", "baseline", "ratio"], rows)


def main():
    reports = {"learning": report_learning, "speed": report_speed}
    parser = harness.parser(__doc__)
    parser.add_argument("report", choices=list(reports))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/user-robots"))
    parser.add_argument("--avx2", action="store_true", help="compile the simulator for AVX2 only")
    arguments = parser.parse_args()
    if arguments.avx2:
        harness.avx2_only()
    reports[arguments.report](arguments)


if __name__ == "__main__":
    main()
