"""Models that stop MuJoCo's solver early. The SIMD simulator always solves to convergence."""

import copy
from typing import Any

import mujoco

# With fewer iterations than these, a solver often stops far from the solution.
_FEWEST_NEWTON_ITERATIONS = 10
_FEWEST_OTHER_ITERATIONS = 50  # PGS and CG converge more slowly
_FEWEST_LINE_SEARCH_ITERATIONS = 10

_DEFAULTS = mujoco.MjOption()


def solver_cap(model: Any) -> str | None:
    """What to tell the user if the model's options stop MuJoCo's solver short, or None."""
    options = model.opt
    is_newton = options.solver == mujoco.mjtSolver.mjSOL_NEWTON
    has_line_search = options.solver != mujoco.mjtSolver.mjSOL_PGS
    caps = []
    if options.iterations < (_FEWEST_NEWTON_ITERATIONS if is_newton else _FEWEST_OTHER_ITERATIONS):
        caps.append(f'iterations="{options.iterations}"')
    if has_line_search and options.ls_iterations < _FEWEST_LINE_SEARCH_ITERATIONS:
        caps.append(f'ls_iterations="{options.ls_iterations}"')
    if not caps:
        return None
    return (
        f"the model caps MuJoCo's solver with {' '.join(caps)}. The SIMD simulator solves to convergence, but the "
        "environment on MuJoCo keeps the cap, so their returns may differ. To lift the cap, remove that from <option>"
    )


def with_converged_solver(model: Any) -> Any:
    """A copy of the model on which MuJoCo solves to convergence, as the SIMD simulator does."""
    converged = copy.copy(model)
    options = converged.opt
    options.solver = mujoco.mjtSolver.mjSOL_NEWTON
    options.iterations = max(options.iterations, _DEFAULTS.iterations)
    options.ls_iterations = max(options.ls_iterations, _DEFAULTS.ls_iterations)
    options.tolerance = min(options.tolerance, _DEFAULTS.tolerance)
    return converged
