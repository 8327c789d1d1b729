"""MuJoCo's physics for one model at a time, as vector code with one episode in each SIMD lane.

Read the files in this order:

- The basic types: `model`, `geoms`, `sites`, `parameters`, `tracing`, `elementary`, `spatial`.
- A robot that touches nothing: `kinematics`, `inertia`, `dynamics`, `articulated`.
- Limits and contacts: `collisions`, `constraints`, `solver`. The solver's parts are `pivoting`, `limits`,
  `plane_contacts`, `body_contacts` and `proximity`.
- What a task can read: `subtrees`, `fields`, `zones`, `sensors`.
- One step of a task: `integrators`, `task`, `program`.
- From there to machine code: `simplification`, `scheduling`, `assembly`, `compiler`.
- Running it: `simulator`, `batches`.

A "pass" is one solution of the equations of motion. A frame, which is one MuJoCo time step, takes one pass with Euler's
method and four with Runge-Kutta. A step of a task takes `frame_skip` frames.

"Featherstone" is Rigid Body Dynamics Algorithms (Springer 2008). "The manual" is MuJoCo's, in its chapters Computation
and Modeling.
"""
