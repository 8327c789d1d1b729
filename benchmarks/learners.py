"""The gradient learners: CartPole, Acrobot and Pendulum beside Stable-Baselines3, and cem-rl beside CMA-ES.

A return is the mean of 100 episodes that training never saw. A time is the processor time of the whole process, with
its imports and compilation, and with all its ranks.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import harness
from es_engine.storage.toml_files import read_toml
from es_engine.training.presets import preset_table

BIN = Path(sys.executable).parent
EPISODES = 100
PENDULUM = ["Pendulum-v1", "--timesteps", "2e4", "--eval-every", "0"]
CHEETAH = ["HalfCheetah-v5", "--timesteps", "3e5"]
RUNS = {
    "ppo": ["CartPole-v1", "--timesteps", "1e5", "--target-return", "475", "--eval-episodes", "100"],
    "dqn": ["CartPole-v1"],
    "dqn/acrobot": ["Acrobot-v1"],
    "ddpg": PENDULUM,
    "td3": PENDULUM,
    "apex-ddpg": [*PENDULUM, "--workers", "3"],
    "cem-rl": CHEETAH,
    "cma": CHEETAH,
}
# Each peer takes the settings of one run of ours.
PEERS = {f"sb3-{name}": name for name in ("dqn", "dqn/acrobot", "ddpg", "td3")}


def train(name, seed, folder, flags):
    """Run es-train with further flags, and return its processor time."""
    algorithm, _, _ = name.partition("/")
    command = [BIN / "es-train", *RUNS[name], "--algorithm", algorithm, "--seed", str(seed), "--out", folder]
    command += ["--quiet", *flags]
    before = _children_seconds()
    subprocess.run(command, check=True)
    return _children_seconds() - before


def ours(name, seed, folder, flags):
    """The return, the steps and the seconds of one run."""
    seconds = train(name, seed, folder, flags)
    report = subprocess.check_output([BIN / "es-eval", folder, "--episodes", str(EPISODES), "--json"])
    last = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
    return {"return": json.loads(report)["return_mean"], "steps": last["timesteps"], "seconds": seconds}


def theirs(name, seed, folder, flags):
    """The same for Stable-Baselines3, with the settings that our own run of that algorithm resolves to."""
    train(PEERS[name], seed, folder, [*flags, "--generations", "1"])
    settings = read_toml(Path(folder, "config.toml"))
    if settings["algorithm"] == "dqn":  # `--generations` has replaced the preset's stops.
        settings |= preset_table("default", settings["env"])["with"]["dqn"]
    script = "peers/dqn.py" if settings["algorithm"] == "dqn" else "peers/learners.py"
    return harness.peer(script, json.dumps(settings), EPISODES)


def _children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def table_row(name, seeds, flags):
    measure = theirs if name in PEERS else ours
    results = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            result = measure(name, seed, str(Path(folder, "run")), flags)
        print(name, seed, result, file=sys.stderr, flush=True)
        results.append(result)
    task = RUNS[PEERS.get(name, name)][0]
    steps = " / ".join(f"{result['steps']:,.0f}" for result in results)
    returns = " / ".join(f"{result['return']:,.0f}" for result in results)
    seconds = median(result["seconds"] for result in results)
    return [task, name, steps, returns, f"{seconds:.0f}"]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*RUNS, *PEERS], default=[*RUNS, *PEERS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    seeds = arguments.seeds[:1] if arguments.quick else arguments.seeds
    flags = ["--timesteps", "2000"] if arguments.quick else []
    rows = [table_row(name, seeds, flags) for name in arguments.only]
    harness.table(["Task", "Algorithm", "Steps, by seed", "Return, by seed", "Median seconds"], rows)


if __name__ == "__main__":
    main()
