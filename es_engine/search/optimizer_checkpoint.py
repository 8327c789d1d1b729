"""What the checkpoint of `minimize` holds: a saved optimizer, which `load_optimizer` reads, and some more entries."""

import hashlib
from collections.abc import Iterable

from es_engine.errors import UsageError
from es_engine.forms import ModuleForm
from es_engine.optimizers import Optimizer
from es_engine.optimizers.base import Start
from es_engine.optimizers.bounds_forms import with_named_sides
from es_engine.optimizers.for_engine import form_of, overlap_of
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree

KIND = "optimizer"
STARTED_KEY = "started"  # with overlap: the generations that were running
INJECTED_KEY = "injected"  # the points that `minimize` was given


def start_hash(new: Optimizer) -> str:
    """Identifies the x0 of an optimizer that has not moved yet."""
    return hashlib.sha256(new.centre.data).hexdigest()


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
    if checkpoint["arguments"].get("overlap", 0) != overlap_of(new):
        names.append("overlap")
    if repr(checkpoint.get("space")) != repr(wanted.get("space")):  # The order counts too, and NaN equals itself.
        return [*names, "space of parameters"]
    if "form" in checkpoint and checkpoint["form"]["layout"] != wanted.get("form", {}).get("layout"):
        return [*names, "form of x0"]
    has_other_start = "x0" in checkpoint and checkpoint["x0"] != start_hash(new)  # `Optimizer.save` writes no x0
    if has_other_start or checkpoint["dtype"] != wanted["dtype"]:
        names.append("x0")
    return names


def resumed_optimizer(
    checkpoint: Tree, new: Optimizer, x0: Start, given: Iterable[str], place: object, way_out: str
) -> Optimizer:
    """The saved optimizer, unless it belongs to another search. `place` and `way_out` are for the message."""
    names = differences(checkpoint, new, given)
    if names:
        stored = {"overlap": 0} | checkpoint["arguments"]
        values = [f"{name} = {stored[name]}" for name in names if isinstance(stored.get(name), int | float)]
        if "algorithm" in names:
            values.append(f"the algorithm {checkpoint['class']}")
        hint = f" (it has {', '.join(values)})" if values else ""
        if "x0" in names and isinstance(form_of(new), ModuleForm):
            hint += " (a module has the same first weights only after the same torch.manual_seed)"
        raise UsageError(
            f"{place} holds a search with another {', '.join(names)}{hint}; pass the same arguments to "
            f"resume it. To start anew, {way_out}"
        )
    optimizer = type(new)(x0, **with_named_sides(checkpoint["arguments"]))
    optimizer.load_state(checkpoint["state"])
    return optimizer
