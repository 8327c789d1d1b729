"""A learner of your own on es.Sampler: REINFORCE with a linear softmax policy, in NumPy."""

import numpy as np

import es_engine as es

with es.Sampler("CartPole-v1", "linear", steps=2000, envs=4, whole_episodes=True) as sampler:
    policy = sampler.policy
    for _ in range(20):
        batch = sampler.sample().with_returns(gamma=0.99)
        returns = batch["discounted_return"]
        advantages = (returns - returns.mean()) / returns.std()

        # With two actions, the log-probability grows with the chosen one's output by 1 - p, and falls with the other's.
        signs = 2 * np.eye(2)[batch["action"]] - 1
        slopes = signs * (advantages * (1 - np.exp(batch["log_probability"])))[:, None]
        inputs = np.c_[policy.filter.apply(batch["observation"]), np.ones(len(batch))]  # the biases come last
        policy.weights = policy.weights + 2.0 * (inputs.T @ slopes).ravel() / len(batch)

        sampler.merge_filter()
        print(f"return {sampler.metrics()['return_mean']:.1f}")
