"""What the checkpoint of `minimize` holds: a saved optimizer, which `load_optimizer` reads, and some more entries."""

import hashlib
from collections.abc import Iterable

from numpy.typing import ArrayLike

from es_engine.errors import UsageError
from es_engine.optimizers import Optimizer
from es_engine.optimizers.bounds_forms import with_named_sides
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree

KIND = "optimizer"


def start_hash(new: Optimizer) -> str:
    """Identifies the x0 of an optimizer that has not moved yet."""
    return hashlib.sha256(new.centre.tobytes()).hexdigest()


def checkpoint_tree(optimizer: Optimizer, x0_hash: str, latest: Metrics) -> Tree:
    return optimizer.description() | {"x0": x0_hash, "latest": latest}


def differences(checkpoint: Tree, new: Optimizer, given: Iterable[str]) -> list[str]:
    """The arguments in which the saved search differs from a new one. Of the options, only those in `given` count."""
    wanted = new.description()
    names = [name for name in given if checkpoint["arguments"].get(name) != wanted["arguments"].get(name)]
    if checkpoint["class"] != wanted["class"]:
        names.append("algorithm")
    if checkpoint["arguments"]["direction"] != "min":
        names.append("direction")
    has_other_start = "x0" in checkpoint and checkpoint["x0"] != start_hash(new)  # `Optimizer.save` writes no x0
    if has_other_start or checkpoint["dtype"] != wanted["dtype"]:
        names.append("x0")
    return names


def resumed_optimizer(
    checkpoint: Tree, new: Optimizer, x0: ArrayLike, given: Iterable[str], place: object
) -> Optimizer:
    """The saved optimizer, unless it belongs to another search. `place` names the checkpoint in the message."""
    names = differences(checkpoint, new, given)
    if names:
        raise UsageError(
            f"{place} holds a search with another {', '.join(names)}; pass the same arguments to "
            "resume it. To start anew, pass overwrite=True, or another checkpoint path or out folder"
        )
    optimizer = type(new)(x0, **with_named_sides(checkpoint["arguments"]))
    optimizer.load_state(checkpoint["state"])
    return optimizer
