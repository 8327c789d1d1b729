"""Finding an OpenGL backend with which MuJoCo can render here, without a display if possible."""

import os
import subprocess
import sys

from es_engine.cluster import environment_without_launcher
from es_engine.errors import EngineError

BACKEND_VARIABLE = "MUJOCO_GL"
_PROBE_SECONDS = 60
_PROBE_PROGRAM = """
import importlib, sys, mujoco
context = importlib.import_module("mujoco." + sys.argv[1]).GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
"""
_REQUIREMENTS = {  # by backend, in the order in which they are tried
    "egl": "libEGL.so and a driver (apt install libegl1 libgl1-mesa-dri, or dnf install mesa-libEGL mesa-dri-drivers)",
    "osmesa": "libOSMesa.so (apt install libosmesa6, or dnf install mesa-libOSMesa)",
    "glfw": "a display",
}


def opengl_backend() -> str:
    """The value for MUJOCO_GL: the user's own, or else the first that works."""
    chosen = os.environ.get(BACKEND_VARIABLE, "").strip().lower()
    if chosen:
        _check_chosen(chosen)
        return chosen
    backends = list(_REQUIREMENTS) if sys.platform == "linux" else ["glfw"]
    for backend in backends:
        if _works(backend):
            return backend
    raise EngineError(
        f"MuJoCo cannot draw here. Without a display it needs {_REQUIREMENTS['osmesa']}, or {_REQUIREMENTS['egl']}"
    )


def _check_chosen(backend: str) -> None:
    if backend not in _REQUIREMENTS:
        known = ", ".join(_REQUIREMENTS)
        raise EngineError(f"{BACKEND_VARIABLE} is {backend!r}, and Gymnasium draws with {known}; unset it")
    if not _works(backend):
        raise EngineError(
            f"MuJoCo cannot draw with {BACKEND_VARIABLE}={backend}, which needs {_REQUIREMENTS[backend]}; or unset it"
        )


def _works(backend: str) -> bool:
    """Try it in a child process, because a driver may crash, and PyOpenGL stays with the first backend it tries."""
    try:
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE_PROGRAM, backend],
            env=environment_without_launcher() | {BACKEND_VARIABLE: backend},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0
