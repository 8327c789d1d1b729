"""MuJoCo's errors, warnings and callbacks: none may end the process, in any thread, whatever interrupts them."""

import ctypes
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium
import mujoco
import pytest

import es_engine as es
from es_engine.rollouts.envs import mujoco_library
from es_native.guard import ERROR_LEVEL

ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"

# The pendulum's spring pushes outwards, so the simulation goes out of range after some thousand steps of MuJoCo.
EXPLODING = """
<mujoco><option timestep="0.01"/><worldbody><body>
  <joint name="x" type="slide" axis="1 0 0" stiffness="-0.02"/><geom size="0.1" mass="1" contype="0"/>
  <body><joint type="hinge"/><geom size="0.1" mass="1" contype="0"/></body>
</body></worldbody><actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>
"""

# A signal that arrives inside `mj_step` is handled in the next Python code, which may be a callback.
INTERRUPTED_EPISODES = """
    import signal, sys
    import mujoco, numpy as np
    import es_engine as es
    from es_engine.rollouts.results import EpisodeOptions
    from es_engine.rollouts.runners.base import episode_table
    from es_engine.rollouts.runners.choice import RUNNERS
    from es_engine.training.config.parse import read_request
    from es_engine.training.preparation import prepare

    runner_name, hook = sys.argv[1:]
    heard = []
    if hook == "own hook":
        mujoco.set_mju_user_warning(lambda text: heard.append(text))
    settings = {"env_args": {"xml_file": "./model.xml"}, "physics": "mujoco", "out": "run"}
    problem = prepare(read_request("InvertedPendulum-v5", settings)).problem
    runner = RUNNERS[runner_name](problem.runner_spec)
    runner.env.unwrapped.frame_skip = 100_000
    if runner_name == "compiled":
        runner._states["frame_skip"] = 100_000

    def run():
        options = EpisodeOptions(problem.policies.filters, 1)
        return runner.run(problem.policies.weights[None], episode_table(0, np.arange(1)), options)

    assert "unstable" in run().cause()
    assert bool(heard) == (hook == "own hook")
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
    try:
        run()
    except KeyboardInterrupt:
        print("interrupted")
"""

THREADS = """
    import threading
    from concurrent.futures import ThreadPoolExecutor
    import mujoco
    import es_engine as es

    def train(name, seed):
        run = es.train(
            "HalfCheetah-v5", env_args={"xml_file": "./model.xml"}, physics="mujoco", preset="none", seed=seed,
            algorithm="openai", policy="linear", population=32, generations=6, eval_every=0,
            rollout={"max_steps": 12}, optimizer={"sigma": 0.5}, out=f"{name}{seed}", quiet=True,
        )
        failed = sum(line["failed_episodes"] for line in run.metrics)
        assert 10 < failed < 180, failed
        return run.centre.weights.tobytes(), failed

    def simulate_until(done):
        model = mujoco.MjModel.from_xml_path("model.xml")
        errors = 0
        while not done.is_set():
            data = mujoco.MjData(model)
            try:
                mujoco.mj_step(model, data, 500)
            except mujoco.FatalError:
                errors += 1
        return errors

    alone = [train("alone", seed) for seed in range(2)]
    done = threading.Event()
    with ThreadPoolExecutor(3) as threads:
        own = threads.submit(simulate_until, done)
        try:
            together = list(threads.map(train, ["together"] * 2, range(2)))
        finally:
            done.set()
    assert together == alone
    assert own.result() > 0
"""


def run_script(text, *arguments):
    """In a process of its own, because the fault to catch is the end of the process."""
    command = [sys.executable, "-c", textwrap.dedent(text), *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return process


def train_pendulum(**settings):
    return es.train("InvertedPendulum-v5", physics="mujoco", generations=2, eval_every=0, out="run", **settings)


@pytest.mark.parametrize("runner", ["compiled", "gymnasium"])
def test_a_signal_in_an_episode_that_then_goes_unstable_raises_its_exception(runner):
    Path("model.xml").write_text(EXPLODING)
    process = run_script(INTERRUPTED_EPISODES, runner, "no hook")
    assert (process.stdout, process.stderr) == ("interrupted\n", "")
    assert not Path("MUJOCO_LOG.TXT").exists()


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["compiled", "gymnasium"])
def test_a_users_warning_hook_is_called_and_a_signal_in_it_does_not_abort(runner):
    Path("model.xml").write_text(EXPLODING)
    run_script(INTERRUPTED_EPISODES, runner, "own hook")


def test_ctrl_c_in_a_users_control_callback_arrives_as_itself():
    def control(model, data):
        if data.time > 0:  # in the kernel, and not in Gymnasium's reset
            raise KeyboardInterrupt

    try:
        with pytest.raises(KeyboardInterrupt):
            train_pendulum(quiet=True, callbacks=[lambda run: mujoco.set_mjcb_control(control)])
    finally:
        mujoco.set_mjcb_control(None)


def test_threads_that_all_meet_fatal_errors_get_the_results_that_they_get_alone():
    model = (ASSETS / "half_cheetah.xml").read_text().replace('nstack="300000"', 'memory="4K"', 1)
    Path("model.xml").write_text(model)
    run_script(THREADS)


def test_a_mujoco_without_a_handler_for_each_thread_runs_in_gymnasium(monkeypatch, capsys):
    monkeypatch.setattr(mujoco_library, "_library", lambda: ctypes.CDLL(None))  # a library without those functions
    assert train_pendulum().generation == 2
    assert "no error handler for a single thread" in "".join(capsys.readouterr())


@pytest.mark.skipif(not hasattr(mujoco, "mjtLogLevel"), reason="before 3.10, MuJoCo's messages have no level")
def test_the_guard_knows_the_level_of_an_error():
    assert int(mujoco.mjtLogLevel.mjLOG_ERROR) == ERROR_LEVEL
