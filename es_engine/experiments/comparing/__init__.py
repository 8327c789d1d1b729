"""`es.compare`: a grid of tasks, algorithms, policies and seeds."""
