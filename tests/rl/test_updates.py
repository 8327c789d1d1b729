"""Each learner's step against a calculation in plain NumPy, on linear networks."""

import numpy as np
import pytest
from gymnasium import spaces

import es_engine as es
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings, ObservationFilter
from es_engine.policies.networks import NetworkSettings, build_network
from es_engine.policies.observations import ObservationCodec
from es_engine.rl.actor_critic import ActorCritic
from es_engine.rl.apex import ApexDQNOptions
from es_engine.rl.cem_rl import CEMRLOptions, draw_candidates, first_distribution, next_distribution
from es_engine.rl.critic_metrics import critic_metrics
from es_engine.rl.ddpg import DDPGOptions
from es_engine.rl.dqn import DQNOptions, QNetworks
from es_engine.rl.gradient_steps import CompiledSteps
from es_engine.rl.learner import GenerationContext
from es_engine.rl.networks import forward, shapes_of, unflatten
from es_engine.rl.ppo import PPO, PPOOptions
from es_engine.rl.sampling.exploration import EpsilonGreedy
from es_engine.rl.td3 import TD3Options
from es_engine.tensorflow_loader import tensorflow

OBSERVATION_SPACE = spaces.Box(-np.inf, np.inf, (2,), np.float64)
UNIT_BOX = spaces.Box(-1.0, 1.0, (1,), np.float32)
EMPTY_FILTER = ObservationFilter.empty(FilterSettings(), 2)


def numerical_gradient(function, at):
    steps = 1e-5 * np.eye(len(at))
    return np.array([(function(at + step) - function(at - step)) / 2e-5 for step in steps])


def affine(weights, rows):
    """The outputs of a linear network with biases."""
    return np.c_[rows, np.ones(len(rows))] @ np.reshape(weights, (rows.shape[1] + 1, -1))


@pytest.mark.parametrize(("activation", "bias"), [("relu", True), ("sigmoid", False)])
def test_the_learner_sees_the_policy_that_the_kernels_run(activation, bias):
    rng = np.random.default_rng(0)
    network = build_network("mlp:5,4", 2, 1, NetworkSettings(activation, bias))
    codec = ActionCodec(UNIT_BOX, ActionSettings("tanh"))
    architecture = Architecture(ObservationCodec(OBSERVATION_SPACE), FilterSettings(clip=1.5), network, codec)
    policy = es.Policy(architecture, rng.normal(0, 0.5, network.size), [9, 1, -2, 3, 0.5])
    observations = rng.normal(0, 3, (30, 2))
    for xp in (np, tensorflow()):
        arrays = unflatten(xp, shapes_of(network), policy.weights)
        outputs = forward(xp, network, arrays, policy.filter.apply(observations))
        np.testing.assert_allclose(np.tanh(outputs), [policy.act(row) for row in observations], atol=1e-5)


def test_a_step_of_td3():
    rng = np.random.default_rng(0)
    options = TD3Options(critic="linear", batch_size=16, huber=0.7, weight_decay=0.1, max_gradient_norm=0.4, tau=0.25)
    actor_critic = ActorCritic(es.Policy.new(OBSERVATION_SPACE, UNIT_BOX, "linear").architecture, options)
    state = actor_critic.first_networks(np.zeros(3, np.float32), rng)
    for name in ("critic", "critic_target", "actor", "actor_target"):
        state[name] = rng.normal(0, 0.6, len(state[name])).astype(np.float32)
    rows = {
        "observation": rng.standard_normal((16, 2), np.float32),
        "next_observation": rng.standard_normal((16, 2), np.float32),
        "action": rng.standard_normal((16, 1), np.float32),
        "target_noise": rng.standard_normal((16, 1), np.float32),
        "reward": rng.standard_normal(16, np.float32),
        "discount": rng.choice(np.float32([0, 0.9]), 16),
        "weight": rng.random(16),
    }

    def values(critics, observations, action):
        return np.array([affine(own, np.c_[observations, action])[:, 0] for own in np.reshape(critics, (2, 4))])

    def errors(critics, noise=rows["target_noise"]):
        action = (np.tanh(affine(state["actor_target"], rows["next_observation"])) + noise).clip(-1, 1)
        following = values(state["critic_target"], rows["next_observation"], action).min(axis=0)
        return values(critics, rows["observation"], rows["action"]) - rows["reward"] - rows["discount"] * following

    def critic_loss(critics):
        sizes = np.abs(errors(critics))
        huber = np.where(sizes < 0.7, sizes**2 / 2, 0.7 * (sizes - 0.35))
        weight_decay = 0.05 * np.square(critics.reshape(2, 4)[:, :3]).sum()
        return (rows["weight"] * huber).mean(axis=1).sum() + weight_decay

    def actor_loss(actor):
        action = np.tanh(affine(actor, rows["observation"]))
        weight_decay = 0.05 * np.square(actor[:2]).sum()
        return -values(after["critic"], rows["observation"], action)[0].mean() + weight_decay

    steps = CompiledSteps(actor_critic.step, inputs_per_step=64, report_size=17)
    stacked = {name: column[None] for name, column in rows.items()}
    after, reports = steps.run(state, stacked | {"moves_actor": np.ones(1)})
    norms = []
    for name, loss in (("critic", critic_loss), ("actor", actor_loss)):
        gradient = numerical_gradient(loss, state[name])
        norms.append(np.linalg.norm(gradient))
        np.testing.assert_allclose(after[f"{name}_first"], 0.1 * gradient * min(1, 0.4 / norms[-1]), atol=1e-6)
        np.testing.assert_allclose(after[name], state[name] - 1e-3 * np.sign(gradient), atol=1e-6)
        np.testing.assert_allclose(after[f"{name}_target"], 0.75 * state[f"{name}_target"] + 0.25 * after[name], 1e-5)
    assert min(norms) < 0.4 < max(norms)
    np.testing.assert_allclose(reports[0, 1:], errors(state["critic"])[0], atol=1e-5)

    without_noise = {name: column for name, column in rows.items() if name != "target_noise"}
    td_errors = actor_critic.td_errors(state, without_noise)
    np.testing.assert_allclose(td_errors, errors(state["critic"], 0)[0], atol=1e-5)

    delayed, _ = steps.run(state, stacked | {"moves_actor": np.zeros(1)})
    moved = {name for name in state if (delayed[name] != state[name]).any()}
    assert moved == {"critic", "critic_first", "critic_second", "critic_steps"}


@pytest.mark.parametrize(("double", "dueling"), [(True, True), (False, False)])
def test_a_step_of_dqn_on_two_choices(double, dueling):
    rng = np.random.default_rng(0)
    options = DQNOptions(critic="linear", batch_size=16, tau=0.25, double=double, dueling=dueling)
    model = QNetworks(es.Policy.new(OBSERVATION_SPACE, spaces.MultiDiscrete([3, 2]), "linear").architecture, options)
    state = model.first_networks(np.zeros(15, np.float32), rng)
    for name in ("critic", "critic_target", "actor", "actor_target"):
        state[name] = rng.normal(0, 0.6, len(state[name])).astype(np.float32)
    draws = rng.standard_normal((16, 5), np.float32)
    taken = 2 * draws[:, :3].argmax(axis=1) + draws[:, 3:].argmax(axis=1)  # numbered among the six pairs
    rows = {
        "observation": rng.standard_normal((16, 2), np.float32),
        "next_observation": rng.standard_normal((16, 2), np.float32),
        "action": model.actions(draws),
        "reward": rng.standard_normal(16, np.float32),
        "discount": rng.choice(np.float32([0, 0.9]), 16),
        "weight": rng.random(16),
    }

    def q_table(actor, critic, observations):
        outputs = affine(actor, observations)
        table = (outputs[:, :3, None] + outputs[:, None, 3:]).reshape(16, 6)
        return affine(critic, observations) + table - table.mean(axis=1, keepdims=True) if dueling else table

    target_table = q_table(state["actor_target"], state["critic_target"], rows["next_observation"])
    online_table = q_table(state["actor"], state["critic"], rows["next_observation"])
    following = target_table[range(16), (online_table if double else target_table).argmax(axis=1)]
    assert (online_table.argmax(axis=1) != target_table.argmax(axis=1)).any()

    def errors(weights):
        values = q_table(weights[:15], weights[15:], rows["observation"])[range(16), taken]
        return values - rows["reward"] - rows["discount"] * following

    weights = np.concatenate([state["actor"], state["critic"]], dtype=float)
    gradient = numerical_gradient(lambda each: np.mean(rows["weight"] * errors(each) ** 2 / 2), weights)
    steps = CompiledSteps(model.step, inputs_per_step=64, report_size=17)
    after, reports = steps.run(state, {name: column[None] for name, column in rows.items()})
    np.testing.assert_allclose(np.r_[after["actor_first"], after["critic_first"]], 0.1 * gradient, atol=1e-6)
    np.testing.assert_allclose(after["actor"], state["actor"] - 1e-3 * np.sign(gradient[:15]), atol=1e-6)
    np.testing.assert_allclose(after["actor_target"], 0.75 * state["actor_target"] + 0.25 * after["actor"], 1e-5)
    np.testing.assert_allclose(reports[0, 1:], errors(weights), atol=1e-5)
    np.testing.assert_allclose(model.td_errors(state, rows), errors(weights), atol=1e-5)


def test_the_actors_of_apex_act_at_random_as_often_as_in_the_paper():
    rng = np.random.default_rng(0)
    for position, epsilon in [(0, 0.4), (1 / 7, 0.16), (1, 0.4**8)]:
        exploration = ApexDQNOptions().for_actor(EpsilonGreedy(0.4), position)
        draws = np.tile([5.0, 0, 0, 0], (5000, 1))
        for row in draws:
            exploration.perturb(row, np.zeros(4), rng)
        expected = [1 - 0.75 * epsilon, *[epsilon / 4] * 3]
        np.testing.assert_allclose(np.bincount(draws.argmax(axis=1), minlength=4) / 5000, expected, atol=0.015)


def test_a_step_of_ppo_on_a_category_and_a_number():
    rng = np.random.default_rng(0)
    options = PPOOptions(critic="linear", batch_size=40, epochs=1, entropy_bonus=0.3, max_gradient_norm=0, gamma=0)
    policy = es.Policy.new(OBSERVATION_SPACE, spaces.Tuple([spaces.Discrete(3), UNIT_BOX]), "linear")
    model = PPO("ppo", policy.architecture, options)
    state = model.first_state(rng.normal(0, 0.5, 12), rng)
    observations = rng.standard_normal((40, 2))
    draws = rng.standard_normal((40, 4))
    rewards = rng.normal(5, 3, 40)

    def distribution(actor):
        outputs = affine(actor[:12], observations)
        std = np.exp(actor[12])
        chances = np.exp(outputs[:, :3]) / np.exp(outputs[:, :3]).sum(axis=1, keepdims=True)
        density = np.exp(-0.5 * ((draws[:, 3] - outputs[:, 3]) / std) ** 2) / (std * np.sqrt(2 * np.pi))
        entropy = -(chances * np.log(chances)).sum(axis=1) + 0.5 * np.log(2 * np.pi * np.e * std**2)
        return chances[np.arange(40), draws[:, :3].argmax(axis=1)] * density, entropy

    actor = state.networks["actor"].astype(float)
    advantages = (rewards - rewards.mean()) / rewards.std()
    sampled = model.exploration(state, 0).log_probability(affine(actor[:12], observations), draws)
    np.testing.assert_allclose(np.exp(sampled), distribution(actor)[0], rtol=1e-5)
    old_log_probability = sampled + rng.normal(0, 0.3, 40)

    def loss(actor):
        chance, entropy = distribution(actor)
        ratio = chance / np.exp(old_log_probability)
        return -(np.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages) + 0.3 * entropy).mean()

    steps = {"step": np.arange(40), "unroll_id": np.zeros(40), "terminated": np.zeros(40), "truncated": np.zeros(40)}
    batch = es.Batch(
        steps,
        observation=observations,
        next_observation=observations,
        draw=draws,
        reward=rewards,
        log_probability=old_log_probability,
    )
    metrics = model.after_sampling(state, batch, 40, GenerationContext(EMPTY_FILTER, 0, rng))
    np.testing.assert_allclose(state.networks["actor_first"], 0.1 * numerical_gradient(loss, actor), atol=1e-5)
    critic = numerical_gradient(
        lambda weights: np.square(affine(weights, observations)[:, 0] - advantages).mean() / 2, np.zeros(3)
    )
    np.testing.assert_allclose(state.networks["critic_first"], 0.1 * critic, atol=1e-6)
    assert metrics["clipped_share"] == pytest.approx(np.mean(np.abs(np.exp(sampled - old_log_probability) - 1) > 0.2))


def test_an_update_of_the_cross_entropy_method():
    options = CEMRLOptions(sigma=2.0, sigma_final=1.0, floor_decay=0.5)
    first = first_distribution(np.float32([1, 1]), options)
    distribution = next_distribution(first, np.float32([[3, 1], [0, 2]]), options)
    best, second = np.log([3, 1.5]) / np.log(4.5)
    np.testing.assert_allclose(distribution["centre"], [3 * best, best + 2 * second], rtol=1e-6)
    np.testing.assert_allclose(distribution["variance"], [4 * best + second + 2.5, second + 2.5])
    candidates = draw_candidates(distribution, 20_000, np.random.default_rng(0))
    np.testing.assert_allclose(candidates.var(axis=0), distribution["variance"], rtol=0.03)


@pytest.mark.parametrize(("kind", "correlation"), [("ou", 0.85), ("gaussian", 0.0)])
def test_action_noise_has_the_scheduled_std(kind, correlation):
    noise = DDPGOptions(noise=kind, sigma=0.15, sigma_final=0.05, schedule_steps=100).action_noise(50)
    rng = np.random.default_rng(0)
    ou_state = np.zeros(100)
    draws = np.full((400, 100), 0.3, np.float32)
    for row in draws:
        noise.perturb(row, ou_state, rng)
    actions = np.tanh(draws[50:])
    assert (actions.mean(), actions.std()) == pytest.approx((np.tanh(0.3), 0.1), abs=0.006)
    assert np.corrcoef(actions[:-1].ravel(), actions[1:].ravel())[0, 1] == pytest.approx(correlation, abs=0.02)


def test_a_small_sigma_does_not_rise_to_the_default_final_one():
    assert DDPGOptions(sigma=0.02).action_noise(10**6).sigma == pytest.approx(0.02)


def test_a_perfect_critic_has_no_error_on_a_truncated_episode():
    batch = es.Batch(
        step=np.arange(3),
        reward=np.ones(3),
        next_observation=np.arange(3),
        terminated=[False, False, False],
        truncated=[False, False, True],
        unroll_id=[0, 0, 0],
    )
    metrics = critic_metrics(batch, np.full(3, 2.0), lambda rows: np.full(len(rows), 2.0), 0.5)
    obtained = np.mean([1.75, 1.5, 1])
    assert metrics == pytest.approx({"critic_prediction": obtained, "critic_return": obtained, "critic_error": 0})
