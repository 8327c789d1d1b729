"""The gradient learners, and the sampler that gives them whole trajectories.

Each algorithm has one file: ppo.py, dqn.py, ddpg.py, td3.py, apex.py and cem_rl.py. A `Learner` trains one policy, and
trainer.py runs the learners of all policies. To add one, subclass `Learner` and name it in training/algorithms.py.

No module here imports TensorFlow until a learner is made, and then only in the master process.
"""
