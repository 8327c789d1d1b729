"""Finding a way for MuJoCo to draw without a display."""

import os
import subprocess
import sys

from es_engine.cluster import environment_without_launcher
from es_engine.errors import EngineError

VARIABLE = "MUJOCO_GL"
_SECONDS = 60
_PROBE = """
import importlib, sys, mujoco
context = importlib.import_module("mujoco." + sys.argv[1]).GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
"""
_NEEDS = {
    "egl": "libEGL.so and a driver (apt install libegl1 libgl1-mesa-dri, or dnf install mesa-libEGL mesa-dri-drivers)",
    "osmesa": "libOSMesa.so (apt install libosmesa6, or dnf install mesa-libOSMesa)",
    "glfw": "a display",
}


def opengl_backend() -> str:
    """The value for MUJOCO_GL: the user's own, or else the first that works."""
    chosen = os.environ.get(VARIABLE, "").strip().lower()
    if chosen and chosen not in _NEEDS:
        raise EngineError(f"{VARIABLE} is {chosen!r}, and Gymnasium draws with {', '.join(_NEEDS)}; unset it")
    for backend in [chosen] if chosen else _NEEDS if sys.platform == "linux" else ["glfw"]:
        if _works(backend):
            return backend
    if chosen:
        raise EngineError(f"MuJoCo cannot draw with {VARIABLE}={chosen}, which needs {_NEEDS[chosen]}; or unset it")
    raise EngineError(f"MuJoCo cannot draw here. Without a display it needs {_NEEDS['osmesa']}, or {_NEEDS['egl']}")


def _works(backend: str) -> bool:
    """In another process: a driver may crash, and PyOpenGL keeps to the first platform that it has tried."""
    variables = environment_without_launcher() | {VARIABLE: backend}
    command = [sys.executable, "-P", "-c", _PROBE, backend]
    try:
        probe = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0
