"""Random factors on the model, observation noise and pushes."""

import copy

import mujoco
import numpy as np
import pytest

import es_engine as es


def test_each_element_gets_its_own_factor_in_each_episode(crawler):
    env = crawler(randomize={"body_mass": (0.8, 1.2), "actuator_gainprm": (2, 3), "dof_damping": 0.5})
    model = env.unwrapped.model
    nominal = copy.copy(model)
    factors = []
    for seed in range(200):
        env.reset(seed=seed)
        factors.append(model.body_mass[1:] / nominal.body_mass[1:])
    assert 0.8 <= np.min(factors) < 0.81
    assert 1.19 < np.max(factors) <= 1.2
    assert np.abs(np.corrcoef(np.transpose(factors)) - np.eye(3)).max() < 0.25

    np.testing.assert_allclose(model.body_inertia[1:], nominal.body_inertia[1:] * factors[-1][:, None])
    assert model.body_subtreemass[1] == pytest.approx(model.body_mass.sum())
    assert model.body_invweight0[1, 0] != nominal.body_invweight0[1, 0]
    assert 16 <= model.actuator_gainprm[0, 0] == -model.actuator_biasprm[0, 1] <= 24
    np.testing.assert_array_equal(model.dof_damping, nominal.dof_damping / 2)
    np.testing.assert_array_equal(model.geom_friction, nominal.geom_friction)


def test_a_seed_decides_the_draw_and_the_ranges_do_not_change_the_start(crawler):
    env = crawler()
    first, _ = env.reset(seed=1)
    masses = env.unwrapped.model.body_mass.copy()
    env.reset(seed=2)
    env.reset(seed=1)
    np.testing.assert_array_equal(env.unwrapped.model.body_mass, masses)
    np.testing.assert_array_equal(crawler(randomize={}).reset(seed=1)[0], first)


def test_observation_noise_is_gaussian_with_a_std_for_each_entry(crawler):
    stds = np.linspace(0, 0.7, 8)
    clean, _ = es.make_vec(crawler, 4000, physics="simd").reset(seed=0)
    noisy, _ = es.make_vec(crawler, 4000, physics="simd", observation_noise=stds).reset(seed=0)
    np.testing.assert_array_equal(noisy[:, 0], clean[:, 0])
    noise = (noisy - clean)[:, 1:] / stds[1:]
    assert abs(noise.mean()) < 0.02
    np.testing.assert_allclose(noise.std(axis=0), 1, atol=0.05)
    assert np.mean(np.abs(noise) > 2) == pytest.approx(0.0455, abs=0.005)


def test_pushes_have_their_speed_and_come_as_often_as_asked(changed):
    robot = changed('timestep="0.005"', 'timestep="0.005" gravity="0 0 0"', randomize={})
    env = robot(push_speed=0.5, push_interval=0.1, max_steps=1)
    velocities = []
    for seed in range(1000):
        env.reset(seed=seed)
        data = env.unwrapped.data
        data.qpos[7] = 0.0
        data.qpos[2] = 1.0
        env.step([0.0, 0.0])
        velocities.append(data.qvel[:2].copy())
    speeds = np.linalg.norm(velocities, axis=1)
    np.testing.assert_allclose(speeds[speeds > 1e-6], 0.5)
    assert np.mean(speeds > 1e-6) == pytest.approx(0.02 / 0.1, abs=0.04)
    assert np.abs(np.mean(velocities, axis=0)).max() < 0.02


def test_randomisation_leaves_the_models_view_alone(changed):
    env = changed("<default>", '<statistic extent="7" center="1 2 3"/><default>')()
    env.reset(seed=0)
    assert (env.unwrapped.model.stat.extent, *env.unwrapped.model.stat.center) == (7, 1, 2, 3)


def test_a_factor_that_changes_nothing_gets_a_warning(crawler):
    assert not mujoco.MjModel.from_xml_path(crawler.model).npair
    with pytest.warns(RuntimeWarning, match="randomising pair_friction has no effect"):
        crawler(pair_friction=(0.5, 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"body_mass": (0, 1)}, "body_mass takes factors above 0"),
        ({"dof_damping": (2, 1)}, r"dof_damping takes factors from 0 .* got \(2, 1\)"),
        ({"geom_friction": np.nan}, "geom_friction takes factors"),
        ({"randomize": {"mass": 1}}, "unknown field to randomize 'mass'.*body_mass"),
        ({"body_mas": 1}, "did you mean 'body_mass'"),
        ({"observation_noise": [0.1, 0.2]}, "observation_noise has 2 entries, and observation_size is 8"),
        ({"observation_noise": -1}, "observation_noise must be a std of at least 0"),
    ],
)
def test_a_bad_range_is_named(crawler, arguments, message):
    with pytest.raises(es.UsageError, match=message):
        crawler(**arguments)


def test_a_fixed_robot_cannot_be_pushed(changed):
    with pytest.raises(es.UsageError, match="push_speed needs a first moving body with a free joint"):
        es.make_vec(changed('<freejoint name="root"/>', '<joint name="root"/>'), push_speed=1)


def test_a_heavier_robot_has_no_stronger_muscles(changed):
    robot = changed('<motor name="wrist" joint="wrist"', '<muscle name="wrist" joint="wrist"', randomize={})
    forces = []
    for env in (robot(), robot(body_mass=2)):
        env.reset(seed=0)
        env.unwrapped.data.act = 1.0
        mujoco.mj_forward(env.unwrapped.model, env.unwrapped.data)
        forces.append(env.unwrapped.data.actuator_force[1])
    assert forces[1] == pytest.approx(forces[0]) != 0
