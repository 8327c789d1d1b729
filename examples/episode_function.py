"""Train on a simulator that has no Gymnasium interface: `es-train examples/episode_function.py:heat_room`."""

import numpy as np
from gymnasium import spaces

import es_engine as es

HOURS = 48
READINGS = spaces.Dict(inside=spaces.Box(-np.inf, np.inf, ()), outside=spaces.Box(-np.inf, np.inf, ()))
POWER = spaces.Box(0.0, 1.0, ())


@es.episode(READINGS, POWER, max_steps=HOURS)
def heat_room(policy, seed, wanted=20.0):
    """Run one episode. The return is minus the mean error of the room's temperature, in degrees."""
    rng = np.random.default_rng(seed)
    inside = rng.uniform(10, 25)
    mean_outside = rng.uniform(-5, 10)
    error = 0.0
    for hour in range(HOURS):
        outside = mean_outside + 4 * np.sin(2 * np.pi * hour / 24)
        power = policy.act({"inside": inside, "outside": outside})
        inside += 4 * power - 0.1 * (inside - outside)
        error += abs(inside - wanted)
    return -error / HOURS


if __name__ == "__main__":
    run = es.train(heat_room, generations=40, out="runs/heat-room", quiet=True)
    print(f"mean error: {-heat_room(run.policy, seed=0):.2f} degrees")
