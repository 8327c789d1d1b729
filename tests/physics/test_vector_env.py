"""`es.make_vec`, against Gymnasium's own vector environment."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import es_engine as es


def play(envs, steps, seed=0, rows=slice(None)):
    """Everything that the environments return under random actions, which depend on the row and not on their number."""
    results = [envs.reset(seed=seed)[0]]
    for actions in np.random.default_rng(0).uniform(-1, 1, (steps, 30, *envs.single_action_space.shape)):
        results.append(np.column_stack(envs.step(actions[rows][: envs.num_envs])[:4]))
    return np.hstack(results)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_it_behaves_as_gymnasiums_own_vector_environment(mode):
    arguments = {"reset_noise_scale": 0, "max_episode_steps": 14}
    ours = es.make_vec("Hopper-v5", 11, physics="simd", autoreset_mode=mode, **arguments)
    theirs = gymnasium.make_vec("Hopper-v5", 11, "sync", {"autoreset_mode": mode}, **arguments)
    assert isinstance(ours, gymnasium.vector.VectorEnv)
    assert ours.metadata["autoreset_mode"] == mode
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    ours.action_space.seed(0)
    endings = np.zeros(2)
    for _ in range(50):
        actions = ours.action_space.sample()
        *found, info = ours.step(actions)
        *expected, their_info = theirs.step(actions)
        for a, b in zip(found, expected, strict=True):
            assert a.dtype == b.dtype
            np.testing.assert_allclose(a, b, atol=1e-3)
        _, _, terminated, truncated = found
        ended = terminated | truncated
        endings += terminated.sum(), truncated.sum()
        if mode == AutoresetMode.SAME_STEP and ended.any():
            np.testing.assert_array_equal(info["_final_obs"], ended)
            np.testing.assert_allclose(*(np.stack(each["final_obs"][ended]) for each in (info, their_info)), atol=1e-3)
        if mode == AutoresetMode.DISABLED and ended.any():
            with pytest.raises(es.UsageError, match="reset_mask"):
                ours.step(actions)
            np.testing.assert_allclose(
                *(each.reset(options={"reset_mask": ended})[0] for each in (ours, theirs)), atol=1e-3
            )
    assert endings.all()


def test_an_environment_depends_on_its_own_seed_and_actions_alone():
    many = play(es.make_vec("Walker2d-v5", 21), 60, seed=5)
    assert len(np.unique(many[:, 0])) == 21
    np.testing.assert_array_equal(play(es.make_vec("Walker2d-v5", 3), 60, [14, 15, 16], slice(9, None)), many[9:12])


@pytest.mark.parametrize("name", ["Hopper", "HalfCheetah", "Ant", "Reacher", "InvertedDoublePendulum"])
def test_starts_have_gymnasiums_distribution(name):
    env = gymnasium.make(f"{name}-v5")
    envs = es.make_vec(f"{name}-v5", 3000, physics="simd")
    expected = np.array([env.reset(seed=seed)[0] for seed in range(3000)])
    found = envs.reset(seed=0)[0]
    quantiles = np.linspace(0.02, 0.98, 25)
    difference = np.abs(np.quantile(found, quantiles, axis=0) - np.quantile(expected, quantiles, axis=0))
    assert (difference <= 0.25 * expected.std(axis=0)).all()


@pytest.mark.parametrize("physics", ["simd", "mujoco"])
def test_a_state_can_be_set_and_read(physics):
    envs = es.make_vec("Ant-v5", 3, physics=physics)
    env = gymnasium.make("Ant-v5").unwrapped
    assert envs.physics == physics
    envs.reset(seed=0)
    for _ in range(5):
        envs.step(np.ones((3, 8)))
    qpos = envs.qpos[::-1]
    qvel = envs.qvel[::-1] / 2
    envs.set_state(qpos, qvel)
    np.testing.assert_array_equal(envs.qpos, qpos)
    np.testing.assert_array_equal(envs.qvel, qvel)
    observations, rewards, *_ = envs.step(np.zeros((3, 8), np.float32))
    env.set_state(qpos[1], qvel[1])
    observation, reward, *_ = env.step(np.zeros(8))
    np.testing.assert_allclose([*observations[1], rewards[1]], [*observation, reward], atol=1e-4)
    with pytest.raises(es.UsageError, match=r"qpos must have the shape \(3, 15\)"):
        envs.set_state(qpos[0], qvel)


def test_an_unstable_environment_ends_and_says_so():
    envs = es.make_vec("Hopper-v5", 3)
    envs.reset(seed=0)
    observations, rewards, terminated, _, info = envs.step([[0, 0, 0], [np.nan, 0, 0], [0, 0, 0]])
    assert terminated.tolist() == info["unstable"].tolist() == [False, True, False]
    assert np.isfinite([*observations.flat, *rewards]).all()
    for _ in range(2):
        observations, _, terminated, _, info = envs.step(np.zeros((3, 3)))
    assert (observations[:, 0] > 1.2).all()
    assert not terminated.any()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_goes_on_by_itself(duplicate):
    envs = es.make_vec("Hopper-v5", 3)
    play(envs, 10)
    other = duplicate(envs)
    actions = np.ones((3, 3))
    observations = [other.step(actions)[0] for _ in range(30)]
    np.testing.assert_array_equal([envs.step(actions)[0] for _ in range(30)], observations)


def test_each_coordinate_may_have_its_own_noise():
    envs = es.make_vec("Hopper-v5", 50, physics="simd", reset_noise_scale=np.array([0, 0, 0, 0.1, 0, 0]))
    envs.reset(seed=0)
    assert (np.ptp(envs.qpos, axis=0) > 0).tolist() == [False, False, False, True, False, False]


def test_gymnasiums_wrappers_work_on_it():
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(es.make_vec("Swimmer-v5", 4, max_episode_steps=5))
    envs.reset(seed=0)
    steps = [envs.step(envs.action_space.sample()) for _ in range(5)]
    np.testing.assert_allclose(steps[-1][4]["episode"]["r"], sum(step[1] for step in steps))


def test_a_task_that_the_lanes_cannot_run_falls_back_or_is_refused():
    with pytest.warns(RuntimeWarning, match="Pusher-v5 runs on MuJoCo itself, as the model has cylinder"):
        assert es.make_vec("Pusher-v5", 2).physics == "mujoco"
    with pytest.raises(es.UsageError, match="cylinder"):
        es.make_vec("Pusher-v5", 2, physics="simd")
    with pytest.raises(es.UsageError, match="render_mode"):
        es.make_vec("Hopper-v5", 2, physics="simd", render_mode="rgb_array")
    assert es.make_vec("CartPole-v1", 2).reset(seed=0)[0].shape == (2, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_envs": 0}, "num_envs"),
        ({"num_envs": 10**9}, "num_envs"),
        ({"physics": "smid"}, "did you mean 'simd'"),
        ({"autoreset_mode": "never"}, "autoreset_mode"),
        ({"ctrl_cost": 1}, "did you mean 'ctrl_cost_weight'"),
        ({"ctrl_cost_weight": "heavy"}, "cannot run with"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(es.UsageError, match=message):
        es.make_vec("Hopper-v5", **arguments)


def test_bad_calls_are_named():
    envs = es.make_vec("Hopper-v5", 2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(np.zeros((2, 3)))
    with pytest.raises(es.UsageError, match="list of 2"):
        envs.reset(seed=[1])
    envs.reset()
    with pytest.raises(es.UsageError, match=r"actions must have the shape \(2, 3\).*got \(3,\)"):
        envs.step(np.zeros(3))


def test_the_manuals_example_runs(repository):
    names = {}
    page = (repository / "docs" / "physics.md").read_text(encoding="utf-8")
    first_example = page.split("```python")[1].split("```")[0]
    exec(first_example, names)
    assert names["envs"].physics == "simd"
    assert not names["envs"].qvel.any()
