"""A simulator that keeps its own loop: a water tank, whose safety rule sometimes overrides the policy."""

import numpy as np
from gymnasium import spaces

import es_engine as es

CLOSED = 0
policy = es.Policy.new(spaces.Box(0.0, np.inf, (1,)), spaces.Discrete(2), "linear")
recorder = es.Recorder(policy, postprocess=lambda unroll: unroll.with_returns(gamma=0.9))

for _ in range(10):
    episode, level = recorder.start_episode(), 0.5
    for _ in range(50):
        if level > 0.9:
            recorder.log_action(episode, [level], valve := CLOSED)
        else:
            valve = recorder.get_action(episode, [level])
        level = 0.85 * level + 0.2 * valve
        recorder.log_reward(episode, -abs(level - 0.5))
    recorder.end_episode(episode, [level], truncated=True)

recorder.sample().save("tank.h5")
print(f"return {recorder.metrics()['return_mean']:.1f}")
