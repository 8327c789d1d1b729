"""A run notices edits to the user's code, and finds that code again wherever it is evaluated."""

import importlib
import json
import os
import shutil
import sys
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import es_engine as es

ENV = '''"""An environment whose return is the reward of its one step."""
import gymnasium
import numpy as np
from reward import reward

class Env(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, table=None, history=None):
        self.table = table
        self.history = history

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        bonus = float(open(self.table).read()) if self.table else 0.0
        if self.history:
            print(action, file=open(self.history, "a"))
        value = reward() + bonus + 0.001 * float(action[0])
        return np.ones(1, np.float32), value / 2, self.steps == 2, False, {}

if __name__ == "__main__":
    generations = 2
'''
SMALL = {"population": 4, "optimizer": {"table_size": 10_000}, "eval_episodes": 2, "eval_every": 1, "quiet": True}

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    """Each test begins in the folder `project`, and leaves none of its modules imported."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr("es_engine.importing._imported", {})
    monkeypatch.delenv("SLURM_RESTART_COUNT", raising=False)
    write_project(tmp_path / "project", 10)
    monkeypatch.chdir(tmp_path / "project")
    yield
    as_in_a_new_process(tmp_path)


def as_in_a_new_process(folder):
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


def write_project(folder, value):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(ENV)
    set_reward(value, folder)


def set_reward(value, folder=Path()):
    (folder / "reward.py").write_text(f"def reward():\n    return {value}\n")


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def train(env="mine.py:Env", **settings):
    return es.train(env, **(SMALL | {"generations": 2, "out": "run"} | settings))


def score(run, **options):
    return round(es.evaluate(run, episodes=1, **options)["return_mean"])


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("env", ["mine.py:Env", "mine:Env"])
def test_a_finished_run_is_measured_on_the_edited_reward_and_left_as_it_is(env):
    assert round(train(env).eval_return) == 10
    before = files_of("run")
    written = Path("reward.py").stat()
    set_reward(20)
    os.utime("reward.py", ns=(written.st_atime_ns, written.st_mtime_ns))  # Python would trust its .pyc file
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match=r"^reward\.py has changed.*restore.*run/code/.*--overwrite"):
            assert round(train(env).eval_return) == 20
    assert files_of("run") == before

    (copy,) = Path("run/code").iterdir()
    shutil.copy(copy / "reward.py", "reward.py")
    assert round(train(env).eval_return) == 10


def test_a_run_goes_on_after_an_edit_and_keeps_its_earlier_state(outcome):
    train(out="unedited", generations=4)
    train()
    set_reward(-20)
    with pytest.warns(RuntimeWarning, match=r"reward\.py has changed.*after generation 2.*run/set-aside/1"):
        run = train(generations=4)
    assert [line.get("code_changed") for line in run.metrics] == [None, None, "reward.py", None]
    assert es.load_policy(run).weights.tobytes() == run.centre.weights.tobytes()  # the old best scored more
    assert round(train(generations=5).eval_return) == -20

    assert score("run/set-aside/1") == 10
    es.train("run/set-aside/1", generations=4, quiet=True)
    assert outcome("run/set-aside/1") == outcome("unedited")


def test_changes_without_an_effect_are_no_alarm(tmp_path, outcome):
    Path("notes.py").write_text("x = 1\n")
    Path("steps.csv").write_text("action\n")
    arguments = {"env_args": {"history": "steps.csv"}}
    train(out=tmp_path / "unedited", generations=3, **arguments)
    train(**arguments)
    edit("mine.py", "An environment", "A task")
    edit("mine.py", "generations = 2", "generations = 3")
    edit("mine.py", "        self.history = history", "\n        self.history = (history)  # a path")
    Path("reward.py").write_bytes(Path("reward.py").read_bytes().replace(b"\n", b"\r\n"))
    Path("notes.py").write_text("x = 2\n")
    (tmp_path / "project").rename(tmp_path / "moved")
    train(generations=3, **arguments)
    assert outcome("run") == outcome(tmp_path / "unedited")
    assert sorted(path.name for path in Path("run/code").glob("*/*.*")) == ["mine.py", "reward.py"]


def test_a_package_without_init_files_runs_from_the_copy(tmp_path):
    Path("lab/envs").mkdir(parents=True)
    Path("lab/envs/mine.py").write_text(ENV.replace("from reward", "from ..reward"))
    set_reward(40, Path("lab"))
    train("lab.envs.mine:Env", out=tmp_path / "run")
    os.chdir(tmp_path)
    shutil.rmtree("project")
    for name in ["lab", "lab.envs", "lab.envs.mine", "lab.reward"]:
        del sys.modules[name]
    assert score("run") == 40


def test_a_file_that_an_argument_names_is_watched():
    Path("table.txt").write_text("100")
    train(env_args={"table": "table.txt"})
    Path("table.txt").write_text("200")
    with pytest.warns(RuntimeWarning, match=r"^table\.txt has changed"):
        assert round(train(env_args={"table": "table.txt"}).eval_return) == 210


def test_an_edit_during_the_run_is_noticed_at_the_resume():
    class Editor(es.Callback):
        def on_generation(self, run):
            if run.generation == 2:
                set_reward(20)
                Path("table.txt").write_text("200")

    Path("table.txt").write_text("100")
    train(env_args={"table": "table.txt"}, generations=3, callbacks=[Editor()])
    with pytest.warns(RuntimeWarning, match=r"^reward\.py and table\.txt have changed"):
        es.train("run", quiet=True)


def test_a_model_is_watched_with_what_it_includes(tmp_path):
    model = (Path(gymnasium.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml").read_text()
    Path("parts").mkdir()
    Path("parts/light.xml").write_text('<mujoco><visual><map fogstart="3"/></visual></mujoco>')
    Path("robot.xml").write_text(model.replace("<worldbody>", '<include file="parts/light.xml"/><worldbody>'))
    arguments = {"env_args": {"xml_file": "./robot.xml"}, "compile": False, "physics": "mujoco", "algorithm": "openai"}
    train("InvertedPendulum-v5", **arguments)
    edit("robot.xml", "<worldbody>", "<!-- the cart -- and the pole -->\n<worldbody>")
    train("InvertedPendulum-v5", **arguments)
    edit("parts/light.xml", "3", "4")
    with pytest.warns(RuntimeWarning, match=r"^parts/light\.xml has changed"):
        train("InvertedPendulum-v5", **arguments)

    shutil.move("run", tmp_path / "run")
    os.chdir(tmp_path)
    shutil.rmtree("project")
    assert score("run") > 0


def test_a_wrapper_and_an_optimizer_are_watched():
    Path("wrap.py").write_text("import gymnasium\nclass Same(gymnasium.Wrapper):\n    version = 1\n")
    Path("search.py").write_text("from es_engine.optimizers import OpenAIES\nclass Mine(OpenAIES):\n    version = 1\n")
    arguments = {"wrappers": ["wrap:Same"], "algorithm": "search.py:Mine"}
    train(**arguments)
    edit("search.py", "1", "2")
    assert score("run") == 10  # an evaluation does not use the optimizer
    edit("wrap.py", "1", "2")
    with pytest.warns(RuntimeWarning, match=r"^wrap\.py and search\.py have changed"):
        train(**arguments)


@pytest.mark.slow
def test_a_keras_file_is_watched_but_not_its_date():
    import keras

    def train_from(weight):
        layer = keras.layers.Dense(1, kernel_initializer="zeros", name="dense")
        model = keras.Sequential([keras.Input((1,), name="input"), layer], name="model")
        model.set_weights([np.full((1, 1), weight), np.zeros(1)])
        model.save("model.keras")
        train(policy="keras:model.keras")

    train_from(0.5)
    train_from(0.5)
    with pytest.warns(RuntimeWarning, match=r"^model\.keras has changed"):
        train_from(0.25)


@pytest.mark.slow
def test_a_model_with_new_random_weights_is_no_alarm():
    import keras

    for generations in (2, 3):
        run = train(policy=keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), generations=generations)
    assert len(run.metrics) == 3


SCRIPT = """
import numpy as np, es_engine as es
from gymnasium.spaces import Box
CONFIG = {"offset": 1.0, "length": 2}
calls = []
class Reward:
    def of(self, action):
        return CONFIG["offset"] - abs(action)
@es.episode(Box(-1, 1, (1,)), Box(-1, 1, (1,)), max_steps=1)
def task(policy, seed):
    calls.append(seed)
    return Reward().of(float(policy.act(np.ones(1))[0]))
es.train(task, generations=CONFIG["length"], out="run", **SMALL)
"""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"length": 2', '"length": 3', None),
        ("    calls.append", '    """The task."""\n\n    calls.append', None),
        ("calls = []", "calls = [1]", None),
        ('"offset": 1.0', '"offset": 2.0', r"CONFIG\['offset'\]"),
        ("- abs", "+ abs", r"Reward\.of"),
        ("np.ones", "np.zeros", "task"),
    ],
)
def test_the_objects_of_a_script_are_watched_and_not_its_text(old, new, named):
    exec(SCRIPT, {"__name__": "__main__", "SMALL": SMALL})
    with pytest.warns(RuntimeWarning, match=rf"^{named}(\(\))? has changed") if named else warnings.catch_warnings():
        exec(SCRIPT.replace(old, new), {"__name__": "__main__", "SMALL": SMALL})


def test_a_start_time_and_the_budget_in_a_scripts_config_are_no_change():
    script = """
import time, gymnasium, es_engine as es
START = time.time()
config = {"g": %s, "generations": %s}
def make(options):
    print(time.time() - START)
    return gymnasium.make("Pendulum-v1", g=options["g"], max_episode_steps=2)
es.train(lambda: make(config), generations=config["generations"], out="run", **SMALL)
"""
    for generations in (1, 2):
        exec(script % (9, generations), {"__name__": "__main__", "SMALL": SMALL})
    with pytest.warns(RuntimeWarning, match=r"^config\['g'\] has changed"):
        exec(script % (5, 3), {"__name__": "__main__", "SMALL": SMALL})


def test_a_module_that_was_imported_before_its_edit_is_named():
    sys.path.append(os.getcwd())
    mine = importlib.import_module("mine")
    time.sleep(0.02)  # the clock of file times is coarse
    set_reward(200)
    with pytest.warns(RuntimeWarning, match=r"reward\.py has changed since this process imported it"):
        assert round(train(mine.Env).eval_return) == 10
    importlib.reload(sys.modules["reward"])
    importlib.reload(mine)
    with pytest.warns(RuntimeWarning, match=r"^reward\.py has changed since run was saved"):
        assert round(train(mine.Env).eval_return) == 200


def test_a_file_dated_by_a_clock_that_is_ahead_is_not_edited():
    os.utime("reward.py", (time.time() + 3600,) * 2)
    assert round(train().eval_return) == 10
    assert round(train().eval_return) == 10


def test_a_model_whose_path_is_joined_from_parts_is_watched():
    model = Path("robots/arm/arm.xml")
    model.parent.mkdir(parents=True)
    model.write_text('<mujoco model="a"/>')
    edit("mine.py", "import gymnasium", 'import os, gymnasium\nMODEL = os.path.join("robots", "arm", "arm.xml")')
    train()
    model.write_text('<mujoco model="b"/>')
    with pytest.warns(RuntimeWarning, match=r"^robots/arm/arm\.xml has changed"):
        train()


def test_files_of_one_name_are_told_apart():
    Path("outer/inner").mkdir(parents=True)
    Path("outer/__init__.py").touch()
    Path("outer/inner/__init__.py").touch()
    edit("mine.py", "import gymnasium", "import gymnasium, outer.inner")
    train()
    Path("outer/inner/__init__.py").write_text("SCALE = 2")
    with pytest.warns(RuntimeWarning, match=r"^outer/inner/__init__\.py has changed"):
        train()


def test_a_constant_that_the_script_sets_is_watched():
    Path("reward.py").write_text("VALUE = 10\ndef reward():\n    return VALUE\n")
    train()
    sys.modules["reward"].VALUE = 20
    with pytest.warns(RuntimeWarning, match=r"^reward\.VALUE has changed"):
        train()


@pytest.mark.parametrize("env", ["mine.py:Env", "mine:Env", "{}/mine.py:Env"])
def test_a_stored_run_uses_its_own_files_wherever_it_is(env, tmp_path):
    Path("table.txt").write_text("100")
    train(env.format(os.getcwd()), env_args={"table": "table.txt"})
    write_project(tmp_path / "other", 30)
    os.chdir(tmp_path / "other")
    sys.path.insert(0, os.getcwd())  # as for a script in that folder
    Path("table.txt").write_text("300")
    as_in_a_new_process(tmp_path)
    assert score("../project/run") == 110
    Path("larger.txt").write_text("300")
    Path("../project/larger.txt").write_text("500")
    assert score("../project/run", env_args={"table": "larger.txt"}) == 310
    assert round(es.train("../project/run", generations=3, quiet=True).eval_return) == 110
    assert round(train(None, warm_start="../project/run", out="warm").eval_return) == 110

    set_reward(20, tmp_path / "project")
    with pytest.warns(RuntimeWarning, match=r"^reward\.py has changed since .* was trained"):
        assert score("../project/run") == 120

    shutil.move("../project/run", tmp_path / "far/away/run")
    shutil.rmtree("../project")
    assert score("../far/away/run") == 110
    assert round(es.train("../far/away/run", generations=4, quiet=True).eval_return) == 110
    assert score("../far/away/run/policy.h5") == 110


def test_workers_use_the_runs_own_files_too(tmp_path, cli):
    train("mine:Env")
    write_project(tmp_path / "other", 30)
    os.chdir(tmp_path / "other")
    result = cli("es-eval", "../project/run", "--episodes", 2000, "--workers", 2, "--json")
    assert round(json.loads(result.stdout)["return_max"]) == 10
    assert result.stderr == ""


def test_two_projects_in_one_process_keep_their_modules_apart(tmp_path):
    write_project(tmp_path / "other", 30)
    train("mine:Env")
    os.chdir(tmp_path / "other")
    assert round(train("mine:Env").eval_return) == 30
    assert [score("../project/run"), score("run")] == [10, 30]


def test_a_project_that_was_moved_and_then_edited_uses_its_edited_files(tmp_path):
    train()
    write_project(Path.cwd(), 30)
    os.chdir(shutil.move(Path.cwd(), tmp_path / "elsewhere" / "project"))
    as_in_a_new_process(tmp_path)
    with pytest.warns(RuntimeWarning, match=r"^reward\.py has changed since .* the changed code is used"):
        assert score("run") == 30


def test_a_run_that_lands_in_another_project_uses_its_copy_and_says_so(tmp_path):
    train()
    write_project(tmp_path / "other", 30)
    shutil.move("run", "../other/run")
    os.chdir("../other")
    shutil.rmtree("../project")
    with pytest.warns(RuntimeWarning, match=r"^reward\.py has changed in .*other, so the run uses its own"):
        assert score("run") == 10


@pytest.mark.parametrize("place", ["import gymnasium", "        self.history = history", "        self.steps += 1"])
def test_paths_hold_when_the_users_code_changes_folder(place, tmp_path):
    project = Path.cwd()
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    Path("table.txt").write_text("100")
    train(out="first")
    indent = place[: -len(place.lstrip())]
    edit("mine.py", f"{place}\n", f"{place}\n{indent}import os; os.chdir({str(scratch)!r})\n")
    for generations in (2, 3):
        os.chdir(project)
        as_in_a_new_process(tmp_path)
        run = train(env_args={"table": "./table.txt"}, warm_start="first", out=None, generations=generations)
        assert Path.cwd() == scratch
        assert run.folder.parent == project / "runs"
        assert len(es.load_metrics(run)) == generations
        assert round(run.eval_return) == 110
    assert list(scratch.iterdir()) == []


def test_overwrite_sets_the_run_aside_and_keeps_the_users_files(outcome):
    train()
    Path("run/notes.txt").write_text("mine")
    before = outcome("run")
    set_reward(20)
    run = train(overwrite=True, seed=1, generations=1)
    assert (run.generation, len(run.metrics), round(run.eval_return)) == (1, 1, 20)
    assert Path("run/notes.txt").read_text() == "mine"
    assert not Path("run/checkpoint.previous.h5").exists()
    assert outcome("run/set-aside/1") == before
    assert score("run/set-aside/1") == 10

    set_reward(30)
    os.chdir("..")
    assert round(es.train("project/run", overwrite=True, quiet=True).eval_return) == 30
    assert score("project/run/set-aside/2") == 20


def test_overwrite_replaces_a_damaged_run():
    train()
    for name in ("checkpoint.h5", "checkpoint.previous.h5"):
        Path("run", name).write_bytes(b"damaged")
    assert train(overwrite=True).finished
    assert Path("run/set-aside/1/checkpoint.h5").read_bytes() == b"damaged"


def test_overwrite_moves_nothing_for_a_run_that_is_refused():
    @es.episode(Box(-1, 1, (1,)), Box(-1, 1, (1,)))
    def refused_in_its_first_episode(policy, seed):
        if Path("run/set-aside").exists():
            raise es.UsageError("no licence")
        return float(policy.act(np.ones(1))[0])

    train()
    before = files_of("run")
    with pytest.raises(es.UsageError, match="sigma"):
        train(overwrite=True, sigma=-1)
    with pytest.raises(es.UsageError, match="no licence"):
        train(refused_in_its_first_episode, overwrite=True)
    assert files_of("run") == before


def test_overwrite_respects_a_live_job():
    class Intruder(es.Callback):
        def on_checkpoint(self, run):
            with pytest.raises(es.UsageError, match="is in use"):
                train(overwrite=True)

    assert train(callbacks=[Intruder()]).finished
    assert not Path("run/set-aside").exists()


def test_a_requeued_job_overwrites_once(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    train(generations=3)
    monkeypatch.setenv("SLURM_JOB_ID", "2")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")  # before it came to overwrite
    first = train(overwrite=True).metrics
    assert len(first) == 2
    monkeypatch.setenv("SLURM_RESTART_COUNT", "2")
    assert train(overwrite=True, generations=4).metrics[:2] == first
    assert os.listdir("run/set-aside") == ["1"]


@pytest.mark.parametrize("env", ["mine.py:Env", "mine:Env"])
def test_a_requeued_job_keeps_the_code_with_which_it_began(env, monkeypatch, outcome):
    train(env, out="unedited", generations=4)
    train(env)
    set_reward(20)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    for generations in (3, 4):
        with pytest.warns(RuntimeWarning, match=r"^reward\.py has changed .* uses its own files, in .*run/code/"):
            train(env, generations=generations)
    assert outcome("run") == outcome("unedited")
    monkeypatch.delenv("SLURM_RESTART_COUNT")
    assert round(es.train("run", overwrite=True, quiet=True).eval_return) == 20


def test_a_script_is_copied_into_the_run(cli):
    Path("script.py").write_text(f"SMALL = {SMALL}{SCRIPT}")
    cli("python", "script.py")
    (copy,) = Path("run/code").glob("*/script.py")
    assert copy.read_text() == Path("script.py").read_text()
    edit("script.py", '"length": 2', '"length": 3')
    assert cli("python", "script.py").stderr == ""
    assert len(es.load_metrics("run")) == 3


def test_a_kill_at_any_step_of_overwrite_loses_nothing(outcome):
    """The folder is copied before each change to the disk, as a kill at that moment would leave it."""
    train()
    before = outcome("run")
    states = []

    def keep_state(frame, event, function):
        if event == "c_call" and function in (os.rename, os.replace, os.unlink):
            states.append(shutil.copytree("run", f"killed/{len(states)}", ignore=shutil.ignore_patterns(".claim")))

    class Begun(es.Callback):
        def on_start(self, run):
            sys.setprofile(None)

    sys.setprofile(keep_state)
    try:
        train(overwrite=True, seed=1, callbacks=[Begun()])
    finally:
        sys.setprofile(None)
    assert len(states) > 10
    for state in map(Path, states):
        assert outcome(state / "set-aside/1" if (state / "set-aside/1").exists() else state) == before
        assert train(out=state, overwrite=True, seed=1, generations=1, eval_every=0).finished


def test_the_command_does_not_call_an_edited_run_finished(cli):
    command = ["es-train", "mine.py:Env", "--generations", 1, "--population", 4, "--out", "run"]
    train(generations=1)
    set_reward(20)
    result = cli(*command)
    assert "finished already" not in result.stdout
    assert "reward.py has changed" in result.stdout
    assert "Return of the best policy: 20.00" in result.stdout
