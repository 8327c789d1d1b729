"""Stable-Baselines3's DDPG or TD3 with the networks and settings of an es-engine run, given as JSON."""

import json
import sys
import time

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common import noise

settings = json.loads(sys.argv[1])
episodes = int(sys.argv[2])
options = settings["optimizer"]
torch.set_num_threads(1)


def widths(name):
    """The hidden layers of a network such as `mlp:64,64`."""
    return [int(width) for width in name.partition(":")[2].split(",")]


env = gymnasium.make(settings["env"])
zeros = np.zeros(env.action_space.shape)
if options["noise"] == "ou":
    # es-engine's sigma is the std of the noise itself, and Stable-Baselines3's is that of one step.
    theta = options["theta"]
    step_std = options["sigma"] * np.sqrt(theta * (2 - theta))
    exploration = noise.OrnsteinUhlenbeckActionNoise(zeros, zeros + step_std, theta, 1)
else:
    exploration = noise.NormalActionNoise(zeros, zeros + options["sigma"])
algorithm = getattr(stable_baselines3, settings["algorithm"].upper())
model = algorithm(
    "MlpPolicy",
    env,
    **{name: options[name] for name in ("learning_rate", "buffer_size", "batch_size", "tau", "gamma")},
    learning_starts=options["random_steps"],
    n_steps=options["n_step"],
    train_freq=(1, "episode"),
    gradient_steps=-1,
    action_noise=exploration,
    policy_kwargs={"net_arch": {"pi": widths(settings["policy"]), "qf": widths(options["critic"])}},
    seed=settings["seed"],
    device="cpu",
)
model.learn(settings["timesteps"])
seconds = time.process_time()

envs = gymnasium.make_vec(settings["env"], episodes, "sync")
observations, _ = envs.reset(seed=0)  # the same starts as in es-eval
returns = np.zeros(episodes)
for _ in range(env.spec.max_episode_steps):  # a pendulum's episode never ends early
    actions, _ = model.predict(observations, deterministic=True)
    observations, rewards, *_ = envs.step(actions)
    returns += rewards
print(json.dumps({"return": returns.mean(), "steps": model.num_timesteps, "seconds": seconds}))
