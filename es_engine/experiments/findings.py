"""The lines that `es-check` prints."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """The outcome of one check, or one fact about the machine or the task."""

    label: str
    text: str
    status: Literal["ok", "warning", "FAILED"] = "ok"

    def __str__(self) -> str:
        return f"{self.status:<8} {self.label:<14} {self.text}"
