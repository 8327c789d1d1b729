"""Checks that the ranks of an MPI job made the same call. They share one problem, which is that of rank 0."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from es_engine.cluster.digests import Dependencies

_MOST_NAMES = 6
_MASTERS_OWN = ("quiet", "max_time", "checkpoint_every", "tensorboard")

CallHashes = dict[str, str | None]
"""The hash of each argument, of its code, and of each variable that this code reads, by a name for the user.

None stands for a value that cannot be compared.
"""

_changed_by_calls: set[str] = set()  # the names of the values that the work has changed, such as counters and caches


def hashes_of(name: str, value: Any, on_scalar: Callable[[Any], None] | None = None) -> dict[str, str]:
    """The entries of `CallHashes` for one argument."""
    dependencies = Dependencies(value, on_scalar)
    variables = {f"{variable} (used by {name})": text for variable, text in dependencies.variables.items()}
    return {name: dependencies.text, f"the code of {name}": dependencies.code} | variables


class RankCall:
    """One rank's arguments, from the opening of a pool to its close. One that is None counts as absent."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = {name: value for name, value in arguments.items() if name not in _MASTERS_OWN}
        self._at_start = self._hashes()
        self.hashes: CallHashes = {}
        for name, text in self._at_start.items():
            self.hashes[name] = None if _variable(name) in _changed_by_calls else text

    def difference(self, masters: CallHashes) -> str | None:
        """The warning for a rank whose call is not the master's."""
        names = []
        for name in masters | self.hashes:
            own = self.hashes.get(name, _absent(name))
            other = masters.get(name, _absent(name))
            if own != other and None not in (own, other):
                names.append(name)
        if not names:
            return None
        listed = ", ".join(names[:_MOST_NAMES]) + (" and more" if len(names) > _MOST_NAMES else "")
        return (
            f"the ranks' calls differ in {listed}, but the ranks work together on one problem, and all get the result "
            "of rank 0. Pass the same on every rank, or pass comm=MPI.COMM_SELF to give each rank a problem of its own"
        )

    def end(self) -> None:
        """Note what the work has changed. Ranks do different parts of it, so that will differ in their next call."""
        for name, text in self._hashes().items():
            if text != self._at_start.get(name, text):
                _changed_by_calls.add(_variable(name))
            elif name in self._arguments:  # Unlike a variable, an argument is often another object the next time.
                _changed_by_calls.discard(name)

    def _hashes(self) -> dict[str, str]:
        environment = self._arguments.get("env")
        definitions = definitions_of(environment) if isinstance(environment, str) else {}
        hashes: dict[str, str] = {}
        for name, value in (self._arguments | definitions).items():
            if value is not None:
                hashes |= hashes_of(name, value)
        return hashes


def _variable(name: str) -> str:
    """A name without the argument that uses it."""
    return name.partition(" (")[0]


def _absent(name: str) -> str | None:
    """An argument that only one rank gave is a difference. A module that only one has imported so far is not."""
    return None if " " in name else ""


def definitions_of(environment: str) -> dict[str, Any]:
    """What an id or `module:name` stands for, as far as that is known without an import."""
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(environment.rpartition(":")[2])
    reference = environment if spec is None else str(spec.entry_point)
    module, _, name = reference.rpartition(":")
    return {"the registration of env": spec, "the definition of env": getattr(sys.modules.get(module), name, None)}
