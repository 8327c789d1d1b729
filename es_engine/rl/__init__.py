"""The gradient learners, and the sampler that gives them whole trajectories.

Each algorithm has one file, with its options and its generation: ppo.py, ddpg.py, td3.py, apex.py and cem_rl.py. All
but PPO train the networks of actor_critic.py. To add one, subclass `Learner` and name it in training/algorithms.py.

No module here imports TensorFlow until a learner is made, and then only in the master process.
"""
