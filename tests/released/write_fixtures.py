"""How `files/` was written, by release 0.1.0 (commit b8f42d3). Kept for the record: no later code may write them.

With that release unpacked in RELEASE, and from an empty folder with a neutral name, which checkpoints store:

    PYTHONPATH=RELEASE:RELEASE/native python path/to/write_fixtures.py
"""

import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import released_cases as cases
from released_cases import FILES
from released_user import bowl

import es_engine as es
from es_engine import optimizers

SETTINGS = """\
env = "Pendulum-v1"
algorithm = "openai"
policy = "mlp:4"
preset = "none"
population = 6
sigma = 0.1
timesteps = "0.48k"
checkpoint_every = "3h50m"
eval_every = 2
eval_episodes = 2

[optimizer]
step_rule = "sgd"
learning_rate = 0.01

[env_args]
g = 9.0
render_mode = {python = "None"}

[rollout]
max_steps = 20
reward_clip = 8
"""


def record(name, facts):
    """JSON with a line for each key."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in facts.items()]
    (FILES / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def keep(folder, name):
    shutil.copytree(folder, FILES / name, ignore=shutil.ignore_patterns("checkpoint.previous.h5", "*.png"))


def command(program, *arguments):
    words = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def write_names():
    names = {}
    for module in (es, optimizers):
        for name in module.__all__:
            thing = getattr(module, name)
            is_error = inspect.isclass(thing) and issubclass(thing, Exception)
            path = f"{module.__name__}:{name}"
            names[path] = cases.signature(thing) if callable(thing) and not is_error else None
            is_listed_twice = module is optimizers and name in es.__all__
            if inspect.isclass(thing) and not is_error and not is_listed_twice:
                names |= members(thing, path)
    record("names", names)


def members(cls, path):
    found = {name: getattr(cls, name) for name in dir(cls) if not name.startswith("_")}
    return {f"{path}.{name}": cases.signature(each) if callable(each) else None for name, each in found.items()}


def write_interface():
    record("flags", {program: cases.flags(command(program, "--help")) for program in cases.COMMANDS})
    record("defaults", {name: cases.default_config(name) for name in cases.STRATEGIES + cases.LEARNERS})
    options = {}
    for name in optimizers.ALGORITHMS:
        cls = optimizers.optimizer_class(name)
        defaults = cls(cases.X0).options
        options[name] = {"class": cls.__name__, "names": optimizers.option_names(cls), "defaults": defaults}
    record("options", options)
    presets = re.findall(r"^\S+$", command("es-train", "--list-presets"), re.MULTILINE)
    command("es-train", *cases.NAMED_BY_FLAGS.split())
    (by_flags,) = Path("runs").iterdir()
    folders = {name: cases.default_folder(name) for name in cases.NAMED_BY_KEYWORDS}
    record("naming", {"presets": presets, "flags": str(by_flags), "keywords": folders})


def write_runs():
    facts = {}
    for name, (stored_at, last, _) in cases.RUNS.items():
        cases.begin_run(name, name)
        keep(name, f"runs/{name}")
        stored = cases.folder_facts(name)
        run = es.train(name, generations=last, quiet=True)
        facts[name] = {"stored": stored, "resumed": cases.resumed_facts(run, stored_at)}
    record("runs", facts)


def write_optimizers():
    (FILES / "optimizers").mkdir()
    facts = {}
    for name in cases.OPTIMIZERS:
        path = FILES / f"optimizers/{name}.h5"
        cases.begin_optimizer(name).save(path)
        optimizer = es.load_optimizer(path)
        stored = cases.optimizer_facts(optimizer)
        cases.continue_optimizer(name, optimizer)
        facts[name] = {"stored": stored, "resumed": cases.optimizer_facts(optimizer)}
    record("optimizers", facts)


def write_searches():
    (FILES / "searches").mkdir()
    facts = {}
    for name in cases.SEARCHES:
        cases.search(name, f"{name}.h5", 4)
        shutil.copy(f"{name}.h5", FILES / "searches")
        stored = cases.optimizer_facts(es.load_optimizer(f"{name}.h5"))
        facts[name] = {"stored": stored, "resumed": cases.plain(cases.search(name, f"{name}.h5", 10))}
    record("searches", facts)


def write_policies():
    (FILES / "policies").mkdir()
    pixels = {"policy": "cnn", "env_args": {"shape": [5, 5]}, "network": {"reference_batch": 8}}
    settings = {
        "cnn": cases.OWN_ENV | pixels,
        "discrete": cases.ES | {"env": "CartPole-v1"},
        "bins": cases.ES | {"actions": {"bins": 5}, "network": {"activation": "relu", "bias": False}},
        "squashed": cases.ES | {"actions": {"squash": "tanh"}, "filter": {"clip": 0.5, "floor": 0.1}},
    }
    facts = {}
    for name, keywords in settings.items():
        es.train(**keywords, generations=2, out=name, quiet=True)
        shutil.copy(f"{name}/policy.h5", FILES / f"policies/{name}.h5")
        facts[name] = cases.policy_facts(es.load_policy(name))
    facts["cnn"]["weights"] = facts["cnn"]["weights"][::100]
    record("policies", facts)


def write_others():
    facts = {}
    for name, batch in {"sampled": cases.sampled_batch(), "recorded": cases.recorded_batch()}.items():
        batch.save(FILES / f"{name}.h5")
        facts[name] = cases.batch_facts(batch)
    for name, path in {"settings": "settings.toml", "config": "runs/pgpe/config.toml"}.items():
        run = es.train(FILES / path, out=name, quiet=True)
        facts[name] = {"config": cases.config(run.folder), "policies": cases.folder_facts(run.folder)}
    run = es.train(warm_start=FILES / "runs/ars", generations=2, population=6, out="warm", quiet=True)
    facts["warm"] = cases.folder_facts(run.folder)
    facts["evaluation"] = es.evaluate(FILES / "runs/openai", episodes=2, seed=5)
    study = es.tune(**cases.STUDY, trials=2, out="study", quiet=True)
    keep("study", "study")
    facts["study"] = cases.study_facts(study)
    facts["extended study"] = cases.study_facts(es.tune("study", trials=4, quiet=True))
    facts["minimize"] = cases.plain(es.minimize(bowl, cases.X0, max_generations=5))
    record("others", facts)


if __name__ == "__main__":
    FILES.mkdir()
    (FILES / "settings.toml").write_text(SETTINGS)
    write_names()
    write_optimizers()
    write_searches()
    write_runs()
    write_policies()
    write_others()
    write_interface()
