"""Plain state trees in atomic, versioned HDF5 files."""

from es_engine.storage.atomic import PARTIAL_FILES, atomic_path, atomic_write
from es_engine.storage.trees import FORMAT_VERSION, DamagedFileError, Tree, load_tree, save_tree

__all__ = [
    "FORMAT_VERSION",
    "PARTIAL_FILES",
    "DamagedFileError",
    "Tree",
    "atomic_path",
    "atomic_write",
    "load_tree",
    "save_tree",
]
