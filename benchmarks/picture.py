"""Draw the README's picture: frames of one episode of a saved robot, side by side."""

import argparse
import os

os.environ.setdefault("MUJOCO_GL", "egl")  # MuJoCo reads this on import.

import gymnasium
import mujoco
import numpy as np
from matplotlib import image

import es_engine as es

FRAME_STEPS = range(200, 248, 8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run folder")
    parser.add_argument("out", help="the picture's file")
    parser.add_argument("--env", default="Humanoid-v5")
    arguments = parser.parse_args()
    policy = es.load_policy(arguments.run)
    camera = mujoco.MjvCamera()
    camera.distance = 2.6
    camera.elevation = -12
    env = gymnasium.make(arguments.env)
    with mujoco.Renderer(env.unwrapped.model, height=250, width=170) as renderer:
        observation, _ = env.reset(seed=0)
        frames = []
        for step in range(FRAME_STEPS.stop):
            observation, *_ = env.step(policy.act(observation))
            if step in FRAME_STEPS:
                camera.lookat = env.unwrapped.data.subtree_com[1]
                renderer.update_scene(env.unwrapped.data, camera)
                frames.append(renderer.render())
    image.imsave(arguments.out, np.hstack(frames))


if __name__ == "__main__":
    main()
