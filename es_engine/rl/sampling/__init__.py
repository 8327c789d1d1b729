"""Full trajectories: the `Sampler`, and the jobs that it shares with the gradient learners."""
