"""The kernels of `es.Robot`: a user's functions around either simulator.

Read the files in this order:

- `data`: the argument `data` of the user's functions.
- `entry`: those functions as one piece of machine code. All else calls it by its address, so an edit compiles only it.
- `episode`: what an episode does on both simulators, such as randomisation, pushes and noise.
- `on_mujoco`, `on_lanes`: the task on `mj_step`, and on the SIMD simulator.
"""
