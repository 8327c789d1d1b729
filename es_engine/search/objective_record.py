"""What a checkpoint of `minimize` knows of its objective, so that a resume notices another one."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from es_engine.arrays import Array
from es_engine.storage import Tree

Point = tuple[Array, Array]  # a candidate, and its numbers: the value, then the constraints


class ObjectiveRecord(ABC):
    """There is one kind for Python functions, and one for outside programs."""

    way_out = "pass overwrite=True, or another checkpoint path or out folder"  # how to start anew, for messages
    is_outdated = False  # `entries` will change once it gets a sample
    has_whole_batches = False  # a batched function gets whole generations

    @abstractmethod
    def results_hold(self, known: Point | None, evaluate: Callable[[Array], Array], is_first_generation: bool) -> bool:
        """Called on a resume. Raise an error, or return false, if the stored results belong to another objective."""

    @abstractmethod
    def entries(self, sample: Point | None) -> Tree:
        """For the checkpoint. `sample` is an early candidate of this start, or None if none has run yet."""
