"""What is done alike with release 0.1.0, by `write_fixtures.py`, and with the present code, by the tests."""

import copy
import inspect
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
from released_user import CrossEntropy, Leftovers, LoggedCMA, bowl

import es_engine as es
from es_engine import optimizers

FILES = Path(__file__).with_name("files")
COMMANDS = ["es-train", "es-eval", "es-export", "es-check", "es-plot", "es-tune"]
STRATEGIES = ["openai", "ars", "pgpe", "snes", "cma", "sep-cma", "ns-es", "nsr-es"]
LEARNERS = ["ppo", "ddpg", "td3", "apex-ddpg", "cem-rl"]
TIMINGS = ("wall_time", "steps_per_second", "idle_share", "serial_time")
X0 = [0.5, -0.5, 0.0]

SMALL = {"env": "Pendulum-v1", "preset": "none", "rollout": {"max_steps": 20}, "eval_every": 2, "eval_episodes": 2}
ES = SMALL | {"policy": "mlp:4", "population": 6, "seed": 3}
LEARNER = SMALL | {"policy": "mlp:4", "seed": 3}
OWN_ENV = ES | {"env": "released_user:Drift", "policy": "linear"}
CRITIC = {"critic": "mlp:8", "batch_size": 8}
REPLAY = CRITIC | {"buffer_size": 100, "random_steps": 20, "updates": 0.25, "schedule_steps": 200}
SCHEDULE = {"sigma_final": 0.01, "learning_rate_final": 0.005, "schedule_generations": 5}
GAME = {
    "env": "mpe2.simple_speaker_listener_v4:parallel_env",
    "env_args": {"continuous_actions": True, "max_cycles": 5},
    "agents": {"speaker_*": "voice", "listener_*": "legs"},
}
SHAPED = {"max_steps": 20, "first_max_steps": 5, "growth_steps": 2000, "episodes": 2, "min_steps": 150}

# name: (the generation at which it was stored, its last generation, the settings)
RUNS = {
    "openai": (3, 6, ES | {"algorithm": "openai", "optimizer": SCHEDULE}),
    "ars": (3, 6, ES | {"algorithm": "ars"}),
    "pgpe": (3, 6, ES | {"algorithm": "pgpe"}),
    "snes": (3, 6, ES | {"algorithm": "snes"}),
    "cma": (3, 6, ES | {"algorithm": "cma"}),
    "sep-cma": (3, 6, ES | {"algorithm": "sep-cma"}),
    "ns-es": (3, 8, ES | {"algorithm": "ns-es", "optimizer": {"agents": 3, "neighbours": 2}}),
    "nsr-es": (3, 6, ES | {"algorithm": "nsr-es"}),
    "finished": (3, 6, ES | {"algorithm": "openai", "generations": 3}),
    "patience": (5, 8, ES | {"algorithm": "snes", "restart": {"patience": 240, "gain": 1000}}),
    "cma-restarts": (
        14,
        26,
        OWN_ENV | {"algorithm": "cma", "optimizer": {"restarts": 2}, "env_args": {"flat": True}},
    ),
    "shaped": (3, 6, ES | {"rollout": SHAPED, "actions": {"noise": 0.1}, "filter": {"share": 0.5}}),
    "wrapped": (3, 6, ES | {"wrappers": [{"name": "FrameStackObservation", "stack_size": 2}]}),
    "lstm": (3, 6, ES | {"policy": "lstm:2"}),
    "gru": (3, 6, ES | {"policy": "gru:2"}),
    "team": (3, 6, ES | GAME | {"policy": "linear"}),
    "function": (3, 6, OWN_ENV | {"env": "released_user:homing", "env_args": {"speed": 0.25}}),
    "own-optimizer": (3, 6, ES | {"algorithm": "released_user:CrossEntropy", "optimizer": {"elite_share": 0.5}}),
    "keras-chain": (3, 6, ES | {"policy": "keras:released_user:keras_chain"}),
    "keras-graph": (3, 6, ES | {"policy": "keras:released_user:keras_graph"}),
    "ppo": (3, 6, LEARNER | {"algorithm": "ppo", "optimizer": CRITIC | {"envs": 2, "steps": 40, "epochs": 2}}),
    "ddpg": (3, 6, LEARNER | {"algorithm": "ddpg", "optimizer": REPLAY | {"steps": 20}}),
    "td3": (3, 6, LEARNER | {"algorithm": "td3", "optimizer": REPLAY | {"steps": 20}}),
    "apex-ddpg": (3, 6, LEARNER | {"algorithm": "apex-ddpg", "optimizer": REPLAY | {"steps": 40, "envs": 2}}),
    "cem-rl": (3, 5, LEARNER | {"algorithm": "cem-rl", "optimizer": REPLAY | {"population": 4}}),
}

# name: (the class, its options, the generations before it was stored)
OPTIMIZERS = {
    "openai": (es.OpenAIES, SCHEDULE, 3),
    "ars": (es.ARS, {"top": 2, "seed": 2**63 + 1}, 3),
    "pgpe": (es.PGPE, {"bounds": (-0.6, 0.6)}, 3),
    "snes": (es.SNES, {"direction": "max"}, 3),
    "cma": (es.CMAES, {"bounds": ([-1, -1, -1], [0.8, 2, 2])}, 3),
    "sep-cma": (es.SepCMAES, {}, 3),
    "ns-es": (optimizers.NSES, {"agents": 2, "neighbours": 2}, 3),
    "nsr-es": (optimizers.NSRES, {"fitness_weight": 0.3, "archive_size": 4}, 3),
    "openai-asked": (es.OpenAIES, {}, 3),
    "cma-asked": (es.CMAES, {}, 3),
    "cma-restarted": (es.CMAES, {"restarts": 2}, 14),
    "own": (CrossEntropy, {"elite_share": 0.5}, 3),
    "leftovers-asked": (Leftovers, {}, 3),
    "subclass-restarted": (LoggedCMA, {"restarts": 2, "label": "mine"}, 14),
}
SEARCHES = {
    "cma": {"sigma": 0.3, "seed": 4},
    "pgpe": {"algorithm": "pgpe", "population": 6, "bounds": (-2, 2)},
    "own": {"algorithm": CrossEntropy, "population": 6, "elite_share": 0.5},
}
STUDY = ES | {"generations": 4, "space": {"sigma": {"low": 0.01, "high": 1.0, "log": True}}, "seeds": 1, "finalists": 0}

NAMED_BY_KEYWORDS = {
    "preset": {"env": "CartPole-v1"},
    "options": ES | {"algorithm": "cma", "sigma": 0.3, "optimizer": {"restarts": 1}},
    "own-code": OWN_ENV | {"algorithm": CrossEntropy, "env_args": {"flat": True}, "filter": {"clip": 5}},
    "file": {"env": FILES / "settings.toml"},
}
NAMED_BY_FLAGS = (
    "Pendulum-v1 --algorithm ars --policy mlp:4 --population 4 --sigma 0.1 --learning-rate 0.02 --seed 2 "
    "--env-arg g=9.0 --set rollout.max_steps=20 --no-compile --generations 1 --eval-every 0 --quiet"
)


def recorded(name):
    return json.loads((FILES / f"{name}.json").read_text())


def plain(value):
    """The value as JSON would give it back."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def assert_holds(found, released, tolerance=0.0, where=""):
    """All that is in `released` is in `found`, which may have further keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in found, f"{where}/{key} is missing"
            assert_holds(found[key], value, tolerance, f"{where}/{key}")
    elif isinstance(released, list):
        assert len(found) == len(released), f"{where} is {found}, and was {released}"
        for index, value in enumerate(released):
            assert_holds(found[index], value, tolerance, f"{where}/{index}")
    elif isinstance(released, float):
        assert found is not None, f"{where} is None, and was {released}"
        np.testing.assert_allclose(found, released, rtol=tolerance, atol=tolerance, err_msg=where)
    else:
        assert found == released, f"{where} is {found!r}, and was {released!r}"


def layout(path):
    """The kind of an HDF5 file, its attributes, and the path of every key in its tree."""
    with h5py.File(path, "r") as file:
        tree = json.loads(file["tree"][()])
        return {f"kind {file.attrs['kind']}", *file.attrs, *key_paths(tree)}


def key_paths(node, prefix=""):
    if isinstance(node, list):
        for item in node:
            yield from key_paths(item, f"{prefix}/*")
    if isinstance(node, dict):
        for key, item in node.items():
            yield f"{prefix}/{key}"
            yield from key_paths(item, f"{prefix}/{key}")


def parameters(function):
    """The positional parameters in order, the keyword-only ones by name, and the kinds of stars."""
    found = {"positional": [], "keywords": {}, "stars": []}
    for parameter in inspect.signature(function).parameters.values():
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found["stars"].append(parameter.kind.name)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            found["keywords"][parameter.name] = default
        elif parameter.name != "self":
            found["positional"].append(f"{parameter.name} {parameter.kind.name} {default}")
    return found


def signature(thing):
    """Of a function or a class. An optimizer also takes the keywords of its bases."""
    if not inspect.isclass(thing):
        return parameters(thing)
    if not issubclass(thing, es.Optimizer):
        return parameters(thing)
    found = parameters(thing.__init__)
    for base in thing.__mro__:
        found["keywords"] = parameters(base.__init__)["keywords"] | found["keywords"]
    return found


def flags(help_text):
    """For each flag that the help lists, whether it takes a value."""
    lines = re.findall(r"^  (-\S.*?)(?:  |$)", help_text, re.MULTILINE)
    forms = [form.split() for line in lines for form in line.split(", ")]
    return {words[0]: len(words) > 1 for words in forms}


class StopAtOnce(es.Callback):
    def on_start(self, run):
        run.stop()


def config(folder):
    return tomllib.loads(Path(folder, "config.toml").read_text())


def default_config(algorithm):
    out = f"defaults-{algorithm}"
    es.train("Pendulum-v1", algorithm=algorithm, preset="none", out=out, quiet=True, callbacks=[StopAtOnce()])
    return config(out)


def default_folder(name):
    run = es.train(**NAMED_BY_KEYWORDS[name], quiet=True, callbacks=[StopAtOnce()])
    return f"{run.folder.parent.name}/{run.folder.name}"


def begin_run(name, out):
    """Train as far as the stored run had come."""
    stored_at, last, settings = RUNS[name]

    def stop_midway(run):
        if run.generation == stored_at and "generations" not in settings:
            run.stop()

    defaults = {"generations": last, "algorithm": "openai"}  # the algorithm that these cases got in the release
    return es.train(**defaults | settings, out=out, quiet=True, callbacks=[stop_midway])


def policy_facts(policy):
    """The weights, what the filter makes of some observations, and the actions for them in a row."""
    if isinstance(policy, Mapping):
        return {name: policy_facts(member) for name, member in policy.items()}
    space = policy.observation_space
    rows = np.sin(np.arange(3 * np.prod(space.shape))).astype(np.float32).reshape(3, -1)
    policy.reset()
    actions = [copy.deepcopy(policy.act(row.reshape(space.shape))) for row in rows]
    spaces = [str(space), str(policy.action_space)]
    return plain({"weights": policy.weights, "inputs": policy.filter.apply(rows), "actions": actions, "spaces": spaces})


def folder_facts(folder):
    centre = es.load_policy(Path(folder, "checkpoint.h5"))
    return {"centre": policy_facts(centre), "best": policy_facts(es.load_policy(folder))}


def resumed_facts(run, stored_at):
    lines = [{key: line[key] for key in line if key not in TIMINGS} for line in run.metrics[stored_at:]]
    return plain(folder_facts(run.folder) | {"metrics": lines, "closing": list(run.closing.returns)})


def advance(optimizer, generations, f=bowl):
    for _ in range(generations):
        candidates = optimizer.ask()
        fitness = [f(x) for x in candidates]
        if isinstance(optimizer, optimizers.NSES | optimizers.NSRES):
            optimizer.tell(fitness, behaviours=np.asarray(candidates)[:, :2])
        else:
            optimizer.tell(fitness)


def begin_optimizer(name):
    """The optimizer as it was stored. Ten generations of a flat function bring a restart."""
    cls, options, generations = OPTIMIZERS[name]
    optimizer = cls(X0, sigma=0.3, population=6, **options)
    if name.endswith("-restarted"):
        advance(optimizer, 11, lambda x: 100.0)
    advance(optimizer, generations - optimizer.generation)
    if name.endswith("-asked"):
        optimizer.ask()
    return optimizer


def continue_optimizer(name, optimizer):
    if name.endswith("-asked"):
        optimizer.tell(np.arange(optimizer.population))
    if name.endswith("-restarted"):
        advance(optimizer, 11, lambda x: 100.0)
    advance(optimizer, 4)


def optimizer_facts(optimizer):
    names = ["mean", "best", "best_fitness", "generation", "evaluations", "population", "sigma", "seed", "options"]
    names += [name for name in ("deviations", "elites", "log") if hasattr(optimizer, name)]
    return plain({"class": type(optimizer).__name__} | {name: getattr(optimizer, name) for name in names})


def search(name, checkpoint, generations):
    return es.minimize(bowl, X0, checkpoint=checkpoint, max_generations=generations, **SEARCHES[name])


def sampled_batch():
    with es.Sampler("Pendulum-v1", "mlp:4", steps=12, envs=2, horizon=4, seed=1) as sampler:
        return sampler.sample().with_advantages(lambda rows: rows[:, 0])


def recorded_batch():
    policy = es.load_policy(FILES / "runs/openai")
    recorder = es.Recorder(policy, seed=1)
    episode = recorder.start_episode()
    recorder.get_action(episode, np.array([1, 0, 0], np.float32))
    recorder.log_reward(episode, 1.0)
    recorder.log_action(episode, np.array([0, 1, 0], np.float32), np.array([0.5], np.float32))
    recorder.log_reward(episode, 2.0)
    recorder.end_episode(episode, np.array([0, 1, 1], np.float32), truncated=True)
    return recorder.sample().with_returns()


def batch_facts(batch):
    return plain({name: {"dtype": column.dtype.name, "rows": column} for name, column in dict(batch).items()})


def study_facts(study):
    return plain({"best": study.best, "score": study.score, "trials": study.trials, "finished": study.finished})
