"""The kinds of reason to stop. Each reason is a string "name: explanation", and a plain one means success."""


class FailureReason(str):
    """The search broke down, and a restart would do so again."""

    __slots__ = ()


class StallReason(str):
    """The search came to rest, but nothing shows that it is at an optimum."""

    __slots__ = ()


def came_to_rest(reasons: list[str]) -> bool:
    """Whether `stop()` gave at least one reason, and none of them is a failure."""
    return bool(reasons) and not any(map(_is_failure, reasons))


def has_converged(reasons: list[str]) -> bool:
    """Whether the search came to rest without stalling."""
    return came_to_rest(reasons) and not any(isinstance(reason, StallReason) for reason in reasons)


def _is_failure(reason: str) -> bool:
    """A user's own `stop()` gives plain strings, in the documented form "name: explanation"."""
    return isinstance(reason, FailureReason) or reason.partition(":")[0] in ("failed", "divergence")
