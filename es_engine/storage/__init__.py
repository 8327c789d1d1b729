"""Plain state trees in atomic, versioned HDF5 files."""

from es_engine.storage.atomic import atomic_write
from es_engine.storage.trees import FORMAT_VERSION, DamagedFileError, Tree, load_tree, save_tree

__all__ = ["FORMAT_VERSION", "DamagedFileError", "Tree", "atomic_write", "load_tree", "save_tree"]
