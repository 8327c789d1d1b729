"""MuJoCo's physics for one model at a time, as vector code with one episode in each SIMD lane.

Read the files in this order:

- The basic types: `model`, `geoms`, `sites`, `parameters`, `tracing`, `elementary`, `spatial`.
- A robot that touches nothing: `kinematics`, `inertia`, `dynamics`, `articulated`.
- Where geoms touch: `collisions`, `plane_collisions`, `capsule_collisions`, `separation`, `capsule_box_collisions`,
  `box_collisions`, `proximity`.
- Limits and contacts: `constraints`, `solver`. The solver's parts are `pivoting`, `limits`, `friction`,
  `plane_contacts` and `body_contacts`.
- What a task can read: `subtrees`, `fields`, `zones`, `sensors`.
- One step of a task: `implicit`, `integrators`, `task`, `program`.
- From there to machine code: `simplification`, `scheduling`, `assembly`, `compiler`.
- Running it: `simulator`, `batches`.

A "pass" is one solution of the equations of motion. A frame, which is one MuJoCo time step, takes four passes with
Runge-Kutta and one with the other methods. A step of a task takes `frame_skip` frames.

"Featherstone" is Rigid Body Dynamics Algorithms (Springer 2008). "The manual" is MuJoCo's, in its chapters Computation
and Modeling.
"""
