"""Your own learner on es.Sampler: REINFORCE with a linear softmax policy. Run: python examples/reinforce.py"""

import numpy as np

import es_engine as es

LEARNING_RATE = 2.0


def policy_gradient(policy, batch):
    """The gradient of the expected return, summed over the batch, in the order of `policy.weights`."""
    returns = batch["discounted_return"]
    advantages = (returns - returns.mean()) / returns.std()

    # Let p be the probability of the chosen action. With two actions, the derivative of log p is
    # 1 - p for the chosen action's output, and -(1 - p) for the other output.
    probabilities = np.exp(batch["log_probability"])
    signs = 2 * np.eye(2)[batch["action"]] - 1
    output_gradients = signs * (advantages * (1 - probabilities))[:, None]

    # The biases come last in the weights, so they get a last column of ones.
    inputs = np.column_stack([policy.filter.apply(batch["observation"]), np.ones(len(batch))])
    return (inputs.T @ output_gradients).ravel()


with es.Sampler("CartPole-v1", "linear", steps=2000, envs=4, whole_episodes=True) as sampler:
    policy = sampler.policy
    for _ in range(20):
        batch = sampler.sample().with_returns(gamma=0.99)
        policy.weights = policy.weights + LEARNING_RATE * policy_gradient(policy, batch) / len(batch)
        sampler.merge_filter()
        print(f"return {sampler.metrics()['return_mean']:.1f}")
