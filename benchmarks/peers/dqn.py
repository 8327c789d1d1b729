"""Stable-Baselines3's DQN until it reaches the target of an es-engine run, whose settings are given as JSON."""

import json
import sys
import tempfile
import time

import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

# The tuned values of RL Baselines3 Zoo. Its exploration is a fraction of its own budget, and is given here in steps.
TUNED = {
    "CartPole-v1": {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_steps": 8000,
        "exploration_final_eps": 0.04,
    },
    "Acrobot-v1": {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": -1,
        "exploration_steps": 12_000,
        "exploration_final_eps": 0.1,
    },
}
STEPS_PER_EVALUATION = 3000  # about what ten generations of es-engine take

settings = json.loads(sys.argv[1])
episodes = int(sys.argv[2])
torch.set_num_threads(1)
tuned = TUNED[settings["env"]]
fraction = tuned.pop("exploration_steps") / settings["timesteps"]
model = DQN(
    "MlpPolicy",
    settings["env"],
    exploration_fraction=fraction,
    policy_kwargs={"net_arch": [256, 256]},
    seed=settings["seed"],
    device="cpu",
    **tuned,
)
env = Monitor(gymnasium.make(settings["env"]))
env.reset(seed=settings["seed"])
with tempfile.TemporaryDirectory() as folder:
    evaluation = EvalCallback(
        env,
        callback_on_new_best=StopTrainingOnRewardThreshold(settings["target_return"]),
        n_eval_episodes=settings["eval_episodes"],
        eval_freq=min(STEPS_PER_EVALUATION, settings["timesteps"]),
        best_model_save_path=folder,
        verbose=0,
    )
    model.learn(settings["timesteps"], evaluation)
    seconds = time.process_time()
    mean, _ = evaluate_policy(DQN.load(f"{folder}/best_model"), env, episodes)
print(json.dumps({"return": float(mean), "steps": model.num_timesteps, "seconds": seconds}))
