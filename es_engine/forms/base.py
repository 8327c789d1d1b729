"""What an optimizer and an objective need to know of any form."""

from abc import ABC, abstractmethod
from typing import Any

from es_engine.arrays import Array


class Form(ABC):
    """Converts between a row of numbers and a point, which is what the user sees. It never changes."""

    @abstractmethod
    def point(self, row: Array) -> Any:
        """A new candidate. It shares no memory with the row."""

    @abstractmethod
    def batch(self, rows: Array) -> Any:
        """Several candidates as one object, in which each array has a first axis with an entry for each row."""

    @abstractmethod
    def row(self, point: Any) -> Array:
        """Check a user's point, and return its numbers."""

    def result(self, row: Array) -> Any:
        """The point as a search reports it."""
        return self.point(row)
