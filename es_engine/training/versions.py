"""The versions of the libraries that a run's results depend on."""

import sys
import warnings

import es_engine

_LIBRARIES = ("numpy", "numba", "gymnasium", "mujoco", "h5py", "tensorflow")


def library_versions() -> dict[str, str]:
    """The versions of es-engine and of those libraries that this process has loaded."""
    versions = {"es-engine": es_engine.__version__}
    for name in _LIBRARIES:
        version = getattr(sys.modules.get(name), "__version__", None)
        if version:
            versions[name] = str(version)
    return versions


def warn_of_other_versions(stored: dict[str, str]) -> None:
    now = library_versions()
    changes = [f"{name} {old} is now {now[name]}" for name, old in stored.items() if now.get(name, old) != old]
    if changes:
        message = f"{', '.join(changes)}: the run goes on, but may not repeat to the bit"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
