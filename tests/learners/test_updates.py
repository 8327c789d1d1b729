"""Each learner's step against a calculation in plain NumPy, on linear networks."""

import numpy as np
import pytest
from gymnasium import spaces

import es_engine as es
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings, ObservationFilter
from es_engine.policies.keras.runtime import tensorflow
from es_engine.policies.networks import NetworkSettings, build_network
from es_engine.policies.observations import ObservationCodec
from es_engine.rl import cem
from es_engine.rl.ddpg import ActorCritic, action_noise
from es_engine.rl.descent import Descent
from es_engine.rl.diagnostics import critic_metrics
from es_engine.rl.networks import forward, shapes_of, unflatten
from es_engine.rl.options import CEMOptions, DDPGOptions, PPOOptions, TD3Options
from es_engine.rl.ppo import PPO

SEEN, UNIT = spaces.Box(-np.inf, np.inf, (2,), np.float64), spaces.Box(-1.0, 1.0, (1,), np.float32)
PLAIN = ObservationFilter.empty(FilterSettings(), 2)


def slope(function, at):
    steps = 1e-5 * np.eye(len(at))
    return np.array([(function(at + step) - function(at - step)) / 2e-5 for step in steps])


def affine(weights, rows):
    return np.c_[rows, np.ones(len(rows))] @ np.reshape(weights, (rows.shape[1] + 1, -1))


@pytest.mark.parametrize(("activation", "bias"), [("relu", True), ("sigmoid", False)])
def test_the_learner_sees_the_policy_that_the_kernels_run(activation, bias):
    rng, network = np.random.default_rng(0), build_network("mlp:5,4", 2, 1, NetworkSettings(activation, bias))
    codec = ActionCodec(UNIT, ActionSettings("tanh"))
    architecture = Architecture(ObservationCodec(SEEN), FilterSettings(clip=1.5), network, codec)
    policy = es.Policy(architecture, rng.normal(0, 0.5, network.size), [9, 1, -2, 3, 0.5])
    seen = rng.normal(0, 3, (30, 2))
    for xp in (np, tensorflow()):
        outputs = forward(xp, network, unflatten(xp, shapes_of(network), policy.weights), policy.filter.apply(seen))
        np.testing.assert_allclose(np.tanh(outputs), [policy.act(row) for row in seen], atol=1e-5)


def test_a_step_of_td3():
    rng = np.random.default_rng(0)
    options = TD3Options(critic="linear", batch_size=16, huber=0.7, weight_decay=0.1, max_gradient_norm=0.4, tau=0.25)
    learner = ActorCritic(es.Policy.new(SEEN, UNIT, "linear").architecture, options)
    state = learner.first_state(np.zeros(3, np.float32), rng)
    state |= {
        name: rng.normal(0, 0.6, len(state[name])).astype("f") for name in state if name.endswith(("or", "ic", "et"))
    }
    widths = {"observation": [2], "next_observation": [2], "action": [1], "target_noise": [1], "reward": []}
    rows = {name: rng.standard_normal([16, *width], np.float32) for name, width in widths.items()}
    rows |= {"discount": rng.choice(np.float32([0, 0.9]), 16), "weight": rng.random(16)}

    def values(critics, seen, action):
        return np.array([affine(own, np.c_[seen, action])[:, 0] for own in np.reshape(critics, (2, 4))])

    def errors(critics, noise=rows["target_noise"]):
        action = (np.tanh(affine(state["actor_target"], rows["next_observation"])) + noise).clip(-1, 1)
        following = values(state["critic_target"], rows["next_observation"], action).min(axis=0)
        return values(critics, rows["observation"], rows["action"]) - rows["reward"] - rows["discount"] * following

    def critic_loss(critics):
        sizes = np.abs(errors(critics))
        huber = np.where(sizes < 0.7, sizes**2 / 2, 0.7 * (sizes - 0.35))
        return (rows["weight"] * huber).mean(axis=1).sum() + 0.05 * np.square(critics.reshape(2, 4)[:, :3]).sum()

    def actor_loss(actor):
        action = np.tanh(affine(actor, rows["observation"]))
        return -values(after["critic"], rows["observation"], action)[0].mean() + 0.05 * np.square(actor[:2]).sum()

    descent, stacked = Descent(learner.step, 64, 17), {name: column[None] for name, column in rows.items()}
    after, reports = descent(state, stacked | {"moves_actor": np.ones(1)})
    norms = []
    for name, loss in (("critic", critic_loss), ("actor", actor_loss)):
        gradient = slope(loss, state[name])
        norms.append(np.linalg.norm(gradient))
        np.testing.assert_allclose(after[f"{name}_first"], 0.1 * gradient * min(1, 0.4 / norms[-1]), atol=1e-6)
        np.testing.assert_allclose(after[name], state[name] - 1e-3 * np.sign(gradient), atol=1e-6)
        np.testing.assert_allclose(after[f"{name}_target"], 0.75 * state[f"{name}_target"] + 0.25 * after[name], 1e-5)
    assert min(norms) < 0.4 < max(norms)
    np.testing.assert_allclose(reports[0, 1:], errors(state["critic"])[0], atol=1e-5)
    quiet = {name: column for name, column in rows.items() if name != "target_noise"}
    np.testing.assert_allclose(learner.errors(state, quiet, PLAIN), errors(state["critic"], 0)[0], atol=1e-5)
    delayed, _ = descent(state, stacked | {"moves_actor": np.zeros(1)})
    moved = {name for name in state if (delayed[name] != state[name]).any()}
    assert moved == {"critic", "critic_first", "critic_second", "critic_steps"}


def test_a_step_of_ppo_on_a_category_and_a_number():
    rng = np.random.default_rng(0)
    options = PPOOptions(critic="linear", batch_size=40, epochs=1, entropy_bonus=0.3, max_gradient_norm=0, gamma=0)
    policy = es.Policy.new(SEEN, spaces.Tuple([spaces.Discrete(3), UNIT]), "linear")
    learner = PPO(policy.architecture, options)
    state = learner.first_state(rng.normal(0, 0.5, 12), rng)
    seen, draws, rewards = rng.standard_normal((40, 2)), rng.standard_normal((40, 4)), rng.normal(5, 3, 40)

    def distribution(actor):
        outputs, deviation = affine(actor[:12], seen), np.exp(actor[12])
        chances = np.exp(outputs[:, :3]) / np.exp(outputs[:, :3]).sum(axis=1, keepdims=True)
        density = np.exp(-0.5 * ((draws[:, 3] - outputs[:, 3]) / deviation) ** 2) / (deviation * np.sqrt(2 * np.pi))
        entropy = -(chances * np.log(chances)).sum(axis=1) + 0.5 * np.log(2 * np.pi * np.e * deviation**2)
        return chances[np.arange(40), draws[:, :3].argmax(axis=1)] * density, entropy

    actor, advantages = state["networks"]["actor"].astype(float), (rewards - rewards.mean()) / rewards.std()
    sampled = learner.exploration(state).log_probability(affine(actor[:12], seen), draws)
    np.testing.assert_allclose(np.exp(sampled), distribution(actor)[0], rtol=1e-5)
    before = sampled + rng.normal(0, 0.3, 40)

    def loss(actor):
        chance, entropy = distribution(actor)
        ratio = chance / np.exp(before)
        return -(np.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages) + 0.3 * entropy).mean()

    steps = {"step": np.arange(40), "unroll_id": np.zeros(40), "terminated": np.zeros(40), "truncated": np.zeros(40)}
    batch = es.Batch(steps, observation=seen, next_observation=seen, draw=draws, reward=rewards, log_probability=before)
    after, metrics = learner.learn(state, batch, PLAIN, rng)
    np.testing.assert_allclose(after["networks"]["actor_first"], 0.1 * slope(loss, actor), atol=1e-5)
    critic = slope(lambda weights: np.square(affine(weights, seen)[:, 0] - advantages).mean() / 2, np.zeros(3))
    np.testing.assert_allclose(after["networks"]["critic_first"], 0.1 * critic, atol=1e-6)
    assert metrics["clipped_share"] == pytest.approx(np.mean(np.abs(np.exp(sampled - before) - 1) > 0.2))


def test_an_update_of_the_cross_entropy_method():
    options = CEMOptions(sigma=2.0, sigma_final=1.0, floor_decay=0.5)
    search = cem.next_search(cem.first_search(np.float32([1, 1]), options), np.float32([[3, 1], [0, 2]]), options)
    best, second = np.log([3, 1.5]) / np.log(4.5)
    np.testing.assert_allclose(search["centre"], [3 * best, best + 2 * second], rtol=1e-6)
    np.testing.assert_allclose(search["variance"], [4 * best + second + 2.5, second + 2.5])
    candidates = cem.draw_candidates(search, 20_000, np.random.default_rng(0))
    np.testing.assert_allclose(candidates.var(axis=0), search["variance"], rtol=0.03)


@pytest.mark.parametrize(("kind", "correlation"), [("ou", 0.85), ("gaussian", 0.0)])
def test_action_noise_has_the_scheduled_deviation(kind, correlation):
    noise = action_noise(DDPGOptions(noise=kind, sigma=0.15, sigma_final=0.05, schedule_steps=100), 50)
    rng, drift, draws = np.random.default_rng(0), np.zeros(100), np.full((400, 100), 0.3, np.float32)
    for row in draws:
        noise.perturb(row, drift, rng)
    actions = np.tanh(draws[50:])
    assert (actions.mean(), actions.std()) == pytest.approx((np.tanh(0.3), 0.1), abs=0.006)
    assert np.corrcoef(actions[:-1].ravel(), actions[1:].ravel())[0, 1] == pytest.approx(correlation, abs=0.02)


def test_a_small_sigma_does_not_rise_to_the_default_final_one():
    assert action_noise(DDPGOptions(sigma=0.02), 10**6).sigma == pytest.approx(0.02)


def test_a_perfect_critic_has_no_error_on_a_truncated_episode():
    steps = np.arange(3)
    ending = {"terminated": steps < 0, "truncated": steps == 2, "unroll_id": 0 * steps}
    batch = es.Batch(ending, step=steps, reward=np.ones(3), next_observation=steps)
    metrics = critic_metrics(batch, np.full(3, 2.0), lambda rows: np.full(len(rows), 2.0), 0.5)
    obtained = np.mean([1.75, 1.5, 1])
    assert metrics == pytest.approx({"critic_prediction": obtained, "critic_return": obtained, "critic_error": 0})
