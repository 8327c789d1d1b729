"""MuJoCo's physics for one model at a time, as vector code with one episode in each SIMD lane.

Read in this order: `model`, `tracing`, `spatial`, `kinematics`, `dynamics`, `collisions`, `constraints`, `articulated`,
`coupling`, `solver`, `integrators`. `program` joins them into one step of a task, and `compiler` makes machine code.

The sources that the files name are:

- Featherstone: Rigid Body Dynamics Algorithms, Springer 2008.
- The manual: MuJoCo's documentation, chapters Computation and Modeling.
"""
