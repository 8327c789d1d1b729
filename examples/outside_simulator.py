"""Record episodes of a simulator that runs its own loop. Run: python examples/outside_simulator.py

The simulator is a water tank. Its safety rule sometimes overrides the policy.
"""

import numpy as np
from gymnasium import spaces

import es_engine as es

CLOSED = 0  # the action that closes the valve
WANTED_LEVEL = 0.5
HIGHEST_SAFE_LEVEL = 0.9

policy = es.Policy.new(spaces.Box(0.0, np.inf, (1,)), spaces.Discrete(2), "linear")
recorder = es.Recorder(policy, postprocess=lambda unroll: unroll.with_returns(gamma=0.9))

for _ in range(10):
    episode = recorder.start_episode()
    level = WANTED_LEVEL
    for _ in range(50):
        if level > HIGHEST_SAFE_LEVEL:
            valve = CLOSED
            recorder.log_action(episode, [level], valve)
        else:
            valve = recorder.get_action(episode, [level])
        level = 0.85 * level + 0.2 * valve
        recorder.log_reward(episode, -abs(level - WANTED_LEVEL))
    recorder.end_episode(episode, [level], truncated=True)

recorder.sample().save("tank.h5")
print(f"return {recorder.metrics()['return_mean']:.1f}")
