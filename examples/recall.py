"""A task that needs memory: a cue is shown once, and must be named ten steps later. Run: python examples/recall.py"""

import gymnasium
import numpy as np

import es_engine as es

DELAY = 10

# The positions of the two numbers in the state.
CUE = 0
STEPS_TAKEN = 1


def reset(state, observation, random):
    state[CUE] = 1.0 if random.uniform(0.0, 1.0) < 0.5 else 0.0
    observation[0] = 2 * state[CUE] - 1


def step(state, action, observation, random):
    if state[STEPS_TAKEN] == DELAY:
        reward = 1.0 if action[0] == state[CUE] else 0.0
        return reward, True
    state[STEPS_TAKEN] += 1
    observation[0] = 0.0
    observation[1] = random.uniform(-1.0, 1.0)  # a distraction
    return 0.0, False


recall = es.Task(
    reset,
    step,
    state_size=2,
    observation_space=gymnasium.spaces.Box(-1, 1, (2,), np.float32),
    action_space=gymnasium.spaces.Discrete(2),
    max_steps=DELAY + 1,
)

if __name__ == "__main__":
    for policy in ("mlp:16", "gru:8", "lstm:8"):
        run = es.train(recall, policy=policy, generations=200, eval_episodes=400, rollout={"episodes": 4}, quiet=True)
        print(f"{policy} names the cue in {run.eval_return:.0%} of episodes")
