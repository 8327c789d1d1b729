"""What a robot's functions see, on MuJoCo and in the lanes."""

import copy
import dataclasses
import pickle

import cloudpickle
import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import es_engine as es

FIELDS = "qpos qvel ctrl xpos xquat xmat site_xpos subtree_com cvel cfrc_ext actuator_force sensordata"


def observe_all(data, state, observation):
    start = 0
    for field in (data.qpos, data.qvel, data.ctrl):
        observation[start : start + field.size] = field
        start += field.size
    for field in (data.xpos, data.xquat, data.xmat, data.site_xpos, data.subtree_com, data.cvel, data.cfrc_ext):
        observation[start : start + field.size] = field.ravel()
        start += field.size
    observation[start : start + 2] = data.actuator_force
    observation[start + 2 : -1] = data.sensordata
    observation[-1] = data.time


def all_fields(data):
    return np.concatenate([getattr(data, name).ravel() for name in FIELDS.split()] + [[data.time]])


def kick(data, state, action, random):
    data.ctrl[:] = 0.5 * action
    data.qvel[1] += random.normal(0.0, 0.05)


@pytest.fixture(scope="module")
def sees_all(crawler):
    size = all_fields(mujoco.MjData(mujoco.MjModel.from_xml_path(crawler.model))).size
    return dataclasses.replace(crawler, observe=observe_all, observation_size=size, control=kick)


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_the_environment_passes_gymnasiums_checks(crawler):
    check_env(crawler().unwrapped, skip_render_check=True)


@pytest.mark.slow
def test_data_is_what_mujoco_itself_computes(sees_all):
    env = dataclasses.replace(sees_all, control=None)()
    env.reset(seed=3)
    model = env.unwrapped.model
    data = mujoco.MjData(model)
    data.qpos = env.unwrapped.data.qpos
    for action in np.random.default_rng(0).uniform(-1, 1, (15, 2)):
        observation, *_ = env.step(action)
        data.ctrl = action
        mujoco.mj_step(model, data, 4)
        mujoco.mj_rnePostConstraint(model, data)
        np.testing.assert_allclose(observation, all_fields(data), atol=1e-7)
    assert data.cfrc_ext.any()


@pytest.mark.slow
def test_a_seed_gives_the_same_episode_in_the_lanes_with_all_randomness(sees_all):
    arguments = {"observation_noise": 0.1, "push_speed": 0.2, "push_interval": 0.05}
    lanes, real = (es.make_vec(sees_all, 20, physics=physics, **arguments) for physics in ("simd", "mujoco"))
    np.testing.assert_allclose(lanes.reset(seed=5)[0], real.reset(seed=5)[0], atol=1e-4)
    errors = []
    for actions in np.random.default_rng(0).uniform(-1, 1, (12, 20, 2)):
        lanes.set_state(real.qpos, real.qvel)
        found, expected = lanes.step(actions), real.step(actions)
        errors += list((np.abs(found[0] - expected[0]) / np.maximum(expected[0].std(axis=0), 0.1)).max(axis=1))
        np.testing.assert_array_equal(found[4]["target"], expected[4]["target"])
        assert np.median(np.abs(found[1] - expected[1])) < 1e-5
    assert np.quantile(errors, 0.95) < 1e-3


def test_an_episode_does_not_depend_on_its_neighbours(crawler):
    actions = np.random.default_rng(0).uniform(-1, 1, (40, 19, 2))

    def observations(order):
        envs = es.make_vec(crawler, len(order), physics="simd", observation_noise=0.1, push_speed=1)
        envs.reset(seed=order)
        return np.array([envs.step(each[order])[0] for each in actions])

    np.testing.assert_array_equal(observations(list(range(19)))[:, [18, 2, 7]], observations([18, 2, 7]))


@pytest.mark.slow
def test_elements_are_found_by_name_or_id_even_in_a_loop(crawler):
    names = ("arm", "hand")

    def height(data, name):
        return data.body(name).xpos[2]

    def observe(data, state, observation):
        for index in range(2):
            observation[index] = data.body(names[index]).xpos[0]
            observation[2 + index] = data.joint(index + 1).qvel[0]
        body = data.body("hand") if state[0] > 0 else data.body("arm")
        observation[4] = height(data, "hand") + body.id
        observation[5] = data.site("tip").xmat.reshape(3, 3)[2, 0]
        observation[6] = data.actuator("shoulder").force[0]
        observation[7] = data.sensor("wrist").data[0] + len(data.joint("root").qpos)

    env = dataclasses.replace(crawler, observe=observe)()
    env.reset(seed=0)
    found = env.step([0.5, -0.5])[0]
    data = env.unwrapped.data
    expected = [*data.xpos[2:, 0], *data.qvel[6:], data.xpos[3, 2] + 3, data.site_xmat[1, 6], data.actuator_force[0]]
    np.testing.assert_array_equal(found, [*expected, data.sensordata[3] + 7])


@pytest.mark.parametrize("physics", ["simd", "mujoco"])
def test_a_bad_control_ends_the_episode_as_unstable(crawler, physics):
    envs = es.make_vec(crawler, 2, physics=physics)
    envs.reset(seed=0)
    observations, rewards, terminated, _, info = envs.step([[0.0, np.nan], [0.0, 0.0]])
    assert terminated.tolist() == info["unstable"].tolist() == [True, False]
    assert rewards[0] == 0
    assert not observations[0].any()
    assert envs.step(np.zeros((2, 2)))[0][0].any()


@pytest.mark.parametrize("physics", ["simd", "mujoco"])
def test_a_users_nan_is_not_blamed_on_the_physics(crawler, physics):
    envs = es.make_vec(
        dataclasses.replace(crawler, reward=lambda data, state, action: (np.nan, False)), physics=physics
    )
    envs.reset(seed=0)
    _, rewards, terminated, _, info = envs.step([[0.0, 0.0]])
    assert np.isnan(rewards[0])
    assert not terminated[0]
    assert "unstable" not in info


@pytest.mark.slow
def test_an_array_of_random_numbers_is_so_many_single_ones(crawler):
    home = mujoco.MjModel.from_xml_path(crawler.model).qpos0
    highs = np.array([1.0, 5.0])

    def by_arrays(data, state, random):
        data.qpos[:] = home + random.uniform(-0.1, 0.1, size=9)
        data.qvel[:] = random.normal(0, 2, 8)
        state[:] = random.uniform(0, highs)

    def by_loops(data, state, random):
        for index in range(9):
            data.qpos[index] += random.uniform(-0.1, 0.1)
        for index in range(8):
            data.qvel[index] = random.normal(0, 2)
        for index in range(2):
            state[index] = random.uniform(0, highs[index])

    starts = []
    for reset in (by_arrays, by_loops):
        env = dataclasses.replace(crawler, reset=reset)()
        _, info = env.reset(seed=0)
        starts.append([*env.unwrapped.state_vector(), *info.values()])
    np.testing.assert_allclose(*starts, rtol=1e-14)


def test_copies_own_their_memory(crawler):
    envs = es.make_vec(crawler, 3, physics="simd", observation_noise=0.1)
    envs.reset(seed=0)
    actions = np.full((3, 2), 0.3)
    envs.step(actions)
    copies = [copy.deepcopy(envs), pickle.loads(cloudpickle.dumps(envs))]
    expected = [envs.step(actions)[0] for _ in range(35)]
    for each in copies:
        np.testing.assert_array_equal([each.step(actions)[0] for _ in range(35)], expected)

    env = crawler()
    first, _ = env.reset(seed=1)
    other = copy.deepcopy(env)
    other.reset(seed=2)
    assert env.unwrapped.data.qpos[7] == first[0]


def humanoid_robot(path):
    masses = mujoco.MjModel.from_xml_path(path).body_mass.copy()

    def centre(data):
        return np.sum(masses * data.xipos[:, 0]) / np.sum(masses)

    def reset(data, state, random):
        pass

    def control(data, state, action, random):
        state[0] = centre(data)
        data.ctrl[:] = action

    def observe(data, state, observation):
        bodies = (data.cinert[1:].ravel(), data.cvel[1:].ravel(), data.qfrc_actuator[6:], data.cfrc_ext[1:].ravel())
        observation[:] = np.concatenate((data.qpos[2:], data.qvel) + bodies)  # noqa: RUF005

    def reward(data, state, action):
        is_healthy = 1 < data.qpos[2] < 2
        cost = 0.1 * np.sum(data.ctrl**2) + min(5e-7 * np.sum(data.cfrc_ext**2), 10)
        return 1.25 * (centre(data) - state[0]) / 0.015 + 5 * is_healthy - cost, not is_healthy

    functions = {"reset": reset, "control": control, "observe": observe, "reward": reward}
    return es.Robot(path, **functions, observation_size=348, state_size=1, frame_skip=5)


def test_a_stock_task_can_be_written_as_a_robot():
    stock = gymnasium.make("Humanoid-v5", reset_noise_scale=0.0)
    env = humanoid_robot(stock.unwrapped.fullpath)()
    assert env.action_space == stock.action_space
    np.testing.assert_array_equal(env.reset(seed=0)[0], stock.reset(seed=0)[0])
    stock.action_space.seed(0)
    terminated = False
    while not terminated:
        action = stock.action_space.sample()
        observation, reward, terminated, *_ = stock.step(action)
        found = env.step(action)
        np.testing.assert_array_equal(found[0], observation)
        assert found[1:3] == (pytest.approx(reward), terminated)
