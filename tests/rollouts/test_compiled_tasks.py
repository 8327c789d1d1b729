"""Each compiled task against Gymnasium's own, step by step."""

import dataclasses
from pathlib import Path

import gymnasium
import numba
import numpy as np
import pytest

import es_engine as es
from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.runners.choice import RUNNERS
from es_engine.rollouts.tasks import compiled_task
from es_engine.rollouts.tasks.custom import python_stepper
from es_engine.training.config.validate import validate
from es_engine.training.problem import env_factory_of, new_problem
from es_native.episodes import FAILURE
from es_native.failure import Failure

ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
EQUATIONS = [
    ("CartPole-v1", {}),
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("Pendulum-v1", {"g": 6.0}),
    ("Acrobot-v1", {}),
    ("MountainCar-v0", {}),
    ("MountainCarContinuous-v0", {}),
]
NAMES = "InvertedPendulum InvertedDoublePendulum Swimmer Hopper HalfCheetah Walker2d Ant Humanoid HumanoidStandup"
ROBOTS = [(f"{name}-v5", {}) for name in [*NAMES.split(), "Reacher", "Pusher"]] + [
    ("Hopper-v5", {"terminate_when_unhealthy": False, "healthy_reward": 3.0, "healthy_state_range": (-2, 2)}),
    ("HalfCheetah-v5", {"exclude_current_positions_from_observation": False, "frame_skip": 2, "ctrl_cost_weight": 1}),
    ("Walker2d-v5", {"xml_file": str(ASSETS / "hopper.xml"), "forward_reward_weight": 2.0}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "main_body": "aux_1", "contact_force_range": (-2, 3)}),
    ("Humanoid-v5", {"include_cinert_in_observation": False, "contact_cost_range": (0.01, 0.05)}),
    ("Reacher-v5", {"reward_dist_weight": 3.0, "reward_control_weight": 0.1}),
]


def problem_of(env, **settings):
    settings = validate({"env": env, "physics": "mujoco"} | settings)
    return new_problem(settings, env_factory_of(settings, ()))


def goal_seeking_action(env, observation):
    """Mostly push with the motion, which reaches the goal of the tasks that random actions never end."""
    if env.action_space.np_random.random() < 0.2 or not env.spec.id.startswith(("MountainCar", "Acrobot")):
        return env.action_space.sample()
    if "Continuous" in env.spec.id:
        return np.sign(observation[-1:])
    return 2 if observation[-1] > 0 else 0


@pytest.mark.parametrize(("name", "arguments"), EQUATIONS)
def test_equations_follow_gymnasium(name, arguments):
    env = gymnasium.make(name, **arguments)
    task = compiled_task(env)
    advance = python_stepper(task.dynamics)
    state = task.states(1)[0]
    found = np.zeros(env.observation_space.shape)
    env.action_space.seed(0)
    endings = 0
    for seed in range(6):
        observation, _ = env.reset(seed=seed)
        over = False
        while not over:
            state[:] = task.state_of(env.unwrapped)  # or a difference in the last bit would grow step by step
            action = goal_seeking_action(env, observation)
            reward, ended = advance(state, np.array(action, float, ndmin=1), found, np.zeros(1, np.int64), False)
            observation, expected_reward, terminated, truncated, _ = env.step(action)
            np.testing.assert_allclose(found, observation, rtol=1e-6, atol=1e-6)
            assert reward == pytest.approx(expected_reward, rel=1e-6)
            assert ended == terminated
            over = terminated or truncated
            if terminated:
                endings += 1
    assert endings or name == "Pendulum-v1"


@pytest.mark.parametrize(("name", "arguments"), EQUATIONS[1:])
def test_equations_start_as_gymnasium_does(name, arguments):
    env = gymnasium.make(name, **arguments)
    task = compiled_task(env)
    expected = np.array([env.reset(seed=seed)[0] for seed in range(3000)])
    found = np.zeros(expected.shape)
    for seed, observation in enumerate(found):
        python_stepper(task.dynamics)(task.states(1)[0], np.zeros(1), observation, np.array([seed]), True)
    difference = np.abs(np.sort(found, axis=0) - np.sort(expected, axis=0))
    assert (difference <= 0.07 * np.ptp(expected, axis=0)).all()


@pytest.mark.parametrize(("name", "arguments"), ROBOTS)
def test_robots_follow_gymnasium(name, arguments):
    env = gymnasium.make(name, **arguments)
    task = compiled_task(gymnasium.make(name, **arguments))
    advance = python_stepper(task.dynamics)
    state = task.states(1)[0]
    found = np.zeros(env.observation_space.shape)
    env.action_space.seed(0)
    for seed in range(3):
        np.testing.assert_array_equal(task.start(seed, state), env.reset(seed=seed)[0])
        for _ in range(50):
            action = env.action_space.sample()
            reward, ended = advance(state, action.astype(float), found, np.zeros(1, np.int64), False)
            observation, expected_reward, terminated, _, _ = env.step(action)
            np.testing.assert_allclose(found, observation, rtol=1e-12, atol=1e-12)
            assert reward == pytest.approx(
                expected_reward, rel=1e-6, abs=1e-6
            )  # Gymnasium squares the action in float32
            assert ended == terminated
            if terminated:
                break


@pytest.mark.parametrize("policy", ["linear", "mlp:5,3", "lstm:3"])
def test_a_return_does_not_depend_on_the_other_lanes(policy):
    problem = problem_of("CartPole-v1", policy=policy)
    runner = RUNNERS[problem.runner](problem.runner_spec)
    assert runner.width > 1
    weights = np.random.default_rng(0).standard_normal((40, len(problem.policies.weights))).astype(np.float32)
    weights[::5] = np.nan  # would show in whatever a lane keeps from its last episode
    episodes = np.repeat(np.arange(40)[:, None], 3, axis=1)
    options = EpisodeOptions(problem.policies.filters, 500)
    together = runner.run(weights, episodes, options)
    assert len(set(together.lengths)) > 4
    for row in range(40):
        alone = RUNNERS[problem.runner](problem.runner_spec).run(weights, episodes[row : row + 1], options)
        assert alone.scores.tobytes() == together.scores[row].tobytes()
        assert alone.moments[0].tobytes() == together.moments[0][row].tobytes()


def test_both_runners_shift_and_clip_the_fitness_alone():
    problem = problem_of("Hopper-v5")
    weights = np.zeros((1, len(problem.policies.weights)), np.float32)
    episodes = np.array([[0, 5, 0]])
    options = EpisodeOptions(problem.policies.filters, 30, shift=0.25, clip=(-1.0, 0.5))
    env = gymnasium.make("Hopper-v5")
    env.reset(seed=5)
    expected_return = sum(env.step(np.zeros(3, np.float32))[1] for _ in range(30))
    for runner in ("compiled", "gymnasium"):
        results = RUNNERS[runner](problem.runner_spec).run(weights, episodes, options)
        np.testing.assert_allclose(results.scores[0], [expected_return, 30 * (0.5 - 0.25), 30, 0])


@pytest.mark.parametrize("runner", ["compiled", "gymnasium"])
@pytest.mark.parametrize(
    "change",  # with 2K of memory the reset fails, with 3K contacts are dropped, and with 4K a step fails
    [('gear="120"', 'gear="1e14"'), *(('nstack="300000"', f'memory="{size}K"') for size in (2, 3, 4))],
)
def test_a_broken_simulation_is_a_quiet_failure(runner, change, tmp_path, capfd):
    (tmp_path / "robot.xml").write_text((ASSETS / "half_cheetah.xml").read_text().replace(*change, 1))
    problem = problem_of("HalfCheetah-v5", **{"env_args.xml_file": "./robot.xml"})
    assert problem.runner == "compiled"
    weights = np.ones((1, len(problem.policies.weights)), np.float32)
    results = RUNNERS[runner](problem.runner_spec).run(
        weights, np.zeros((2, 3), int), EpisodeOptions(problem.policies.filters, 300)
    )
    assert results.scores[:, FAILURE].tolist() == [Failure.UNSTABLE] * 2
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == ["robot.xml"]


def test_actuators_without_a_range_are_named():
    model = (ASSETS / "half_cheetah.xml").read_text().replace('<motor ctrllimited="true" ctrlrange="-1 1"/>', "")
    Path("none.xml").write_text(model)
    Path("some.xml").write_text(model.replace('gear="120"', 'gear="120" ctrlrange="-1 1"'))
    with pytest.raises(es.UsageError, match="ctrlrange"):
        problem_of("HalfCheetah-v5", **{"env_args.xml_file": "./none.xml"})
    with pytest.warns(RuntimeWarning, match=r"actions \[1, 2, 4, 5\]"):
        problem_of("HalfCheetah-v5", **{"env_args.xml_file": "./some.xml"})


def test_a_model_path_that_gymnasium_would_misread_is_explained():
    for name in ("mine.xml", "hopper.xml"):
        Path(name).write_text((ASSETS / "hopper.xml").read_text())
    with pytest.raises(es.UsageError, match=r"write xml_file=\./mine\.xml"):
        problem_of("Hopper-v5", **{"env_args.xml_file": "mine.xml"})
    with pytest.warns(RuntimeWarning, match=r"write xml_file=\./hopper\.xml"):
        problem_of("Hopper-v5", **{"env_args.xml_file": "hopper.xml"})


def test_a_model_with_a_relative_path_is_found_from_another_folder(tmp_path, monkeypatch):
    Path("mine.xml").write_text((ASSETS / "hopper.xml").read_text())
    es.train("Hopper-v5", env_args={"xml_file": "./mine.xml"}, generations=1, eval_every=0, out="run", quiet=True)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert es.train(tmp_path / "run", generations=2, quiet=True).generation == 2


def test_a_model_that_does_not_fit_the_task_is_named():
    with pytest.raises(es.UsageError, match=r"hopper\.xml.*shape \(12,\), and this task needs \(4,\)"):
        problem_of("InvertedPendulum-v5", **{"env_args.xml_file": "hopper.xml"})


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"wrappers": ["ClipAction"]}, "the wrapper ClipAction"), ({"compile": False}, "compile is off")],
)
def test_the_environment_itself_runs_where_the_kernel_is_not_equivalent(settings, reason):
    problem = problem_of("Pendulum-v1", **settings)
    assert problem.runner == "gymnasium"
    assert reason in problem.reason


def test_a_changed_gymnasium_is_noticed(monkeypatch):
    from gymnasium.envs.classic_control import AcrobotEnv

    monkeypatch.setattr(AcrobotEnv, "LINK_MASS_2", 2.0)
    assert "disagrees" in problem_of("Acrobot-v1").reason


@pytest.mark.slow
def test_the_arm_gives_the_same_episodes_fused_and_through_gymnasium(repository):
    runs = [
        es.train(f"{repository}/examples/arm.py:arm", generations=3, compile=fused, out=f"{fused}", quiet=True)
        for fused in (True, False)
    ]
    np.testing.assert_allclose(runs[0].centre.weights, runs[1].centre.weights, atol=1e-6)
    assert runs[0].metrics[-1]["return_mean"] == pytest.approx(runs[1].metrics[-1]["return_mean"])
    assert problem_of(f"{repository}/examples/arm.py:arm").runner == "compiled"


def test_the_arm_learns_to_reach(repository):
    settings = {"policy": "mlp:32,32", "population": 256, "rollout": {"episodes": 4}, "timesteps": 5e6}
    run = es.train(f"{repository}/examples/arm.py:arm", out="run", quiet=True, **settings)
    assert run.metrics[-1]["return_mean"] > -20  # an arm that keeps still gets about -74


def draw(state, observation, random):
    state[0] = observation[0] = random.uniform(0.0, 1.0)


def task_of(step, reset=draw):
    box = gymnasium.spaces.Box(-1, 1, (1,))
    return es.Task(reset, step, state_size=1, observation_space=box, action_space=box, max_steps=5)


@pytest.mark.parametrize("step", [lambda s, a, o, r: ("text" + 1, False), lambda s, a, o, r: (1.0, False, False)])
def test_a_task_that_cannot_compile_says_so(step):
    with pytest.raises(es.UsageError, match=r"cannot compile.*must return \(reward, terminated\)"):
        es.train(task_of(step), out="run", quiet=True)
    assert not Path("run").exists()


@pytest.mark.parametrize("step", [None, lambda state, action: (0.0, False)])
def test_a_task_names_the_parameters_of_its_functions(step):
    with pytest.raises(es.UsageError, match=r"step must be a function of \(state, action, observation, random\)"):
        task_of(step)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state_size": 0}, "state_size must be a whole number from 1 to 100,000,000, got 0"),
        ({"max_steps": 2.5}, "max_steps must be a whole number"),
        ({"observation_space": gymnasium.spaces.Discrete(2)}, "observation_space must be a Box of float32 or float64"),
        ({"action_space": gymnasium.spaces.Dict()}, "action_space must be a space of one array"),
    ],
)
def test_a_task_names_a_bad_argument(change, message):
    task = task_of(lambda state, action, observation, random: (0.0, False))
    with pytest.raises(es.UsageError, match=message):
        dataclasses.replace(task, **change)


@numba.njit
def nth(array, index):
    return array[index]


def test_the_gymnasium_form_checks_actions_and_the_indices_of_helpers():
    second = numba.njit(lambda array: nth(array, 1))
    env = task_of(lambda state, action, observation, random: (second(state), False))()
    env.reset(seed=0)
    with pytest.raises(es.UsageError, match="expected an action of Box"):
        env.step([0.0, 0.0])
    with pytest.raises(es.UsageError, match=r"line \d+: index is out of bounds.*state 1.*\n    return array\[index\]"):
        env.step([0.0])


def by_name(x):
    return {"half": x / 2}["half"] + len(str(Path("a")))


@numba.njit
def through_python(x):
    with numba.objmode(y="float64"):
        y = by_name(x)
    return y


def test_a_helper_may_call_python_in_object_mode():
    task = task_of(lambda state, action, observation, random: (through_python(action[0]), False))
    env = task()
    env.reset(seed=0)
    assert env.step([1.0])[1] == 1.5
    assert es.train(task, generations=1, out="run", quiet=True).finished


def test_an_exception_in_a_task_fails_only_its_own_episode():
    def step(state, action, observation, random):
        if state[0] > 0.8:
            raise ValueError("too far")
        return action[0] * state[0], False

    task = task_of(step)
    settings = {"algorithm": "openai", "generations": 2, "population": 64, "eval_every": 0, "quiet": True}
    runs = [
        es.train(task, compile=fused, out=f"{fused}", rollout={"on_error": "fail"}, **settings)
        for fused in (True, False)
    ]
    assert 0 < runs[0].latest["failed_episodes"] == runs[1].latest["failed_episodes"] < 32
    np.testing.assert_allclose(runs[0].centre.weights, runs[1].centre.weights, atol=1e-6)
    with pytest.raises(ValueError, match=r"too far\n.*line \d+: raised here\n.*\nin the episode with seed"):
        es.train(task, out="stopped", **settings)


def test_a_task_with_randomness_of_its_own_is_told_so(capsys):
    task = task_of(lambda state, action, observation, random: (np.random.random(), False))  # noqa: NPY002
    es.train(task, generations=1, out="run")
    assert "two different episodes for one seed" in " ".join("".join(capsys.readouterr()).split())
