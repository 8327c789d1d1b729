"""Numba kernels: arrays in, arrays out. Internal to es-engine.

- Compiling: `jit`, `cache`, `numba_internals`, `checked_compiler`, `failing_line`.
- Tools for kernels: `arrays`, `addresses`, `randomness`, `trigonometry`, `guard`, `failure`.
- A network's code: `registers`, `activations`, `products`, `layers`.
- A policy and its memory: `kernel_spec`, `lanes`, `lane_access`.
- A policy's step: `acting`, with the stages `normalizing`, `forward` and `decoding`. `moments` merges what it measures.
- Whole episodes: `episodes`, on one of `tasks` or on the SIMD simulator in `physics`. `user_robots` has `es.Robot`.
- For optimizers: `perturbation`, `weighted_sum`, `ranking`, `adam`.
- For gradient learners: `discounting`, `sum_tree`.
- For the process: `exit_handler`.
"""
