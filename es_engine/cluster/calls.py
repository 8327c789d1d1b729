"""Checks that the ranks of an MPI job made the same call. They share one problem, which is that of rank 0."""

import sys
from collections.abc import Mapping
from typing import Any

from es_engine.digests import digests_of

_MOST_NAMES = 6
_MASTERS_OWN = ("quiet", "max_time", "checkpoint_every", "tensorboard")

CallHashes = dict[str, str]
"""The hash of each argument, and of each function and variable that it uses, by name."""

_changed_by_work: set[str] = set()  # Counters and caches. The ranks do different parts of the work, so these differ.


class RankCall:
    """One rank's arguments, from the opening of a pool to its close."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = {name: value for name, value in arguments.items() if name not in _MASTERS_OWN}
        self._at_start = self._present_hashes()
        self.hashes = {name: text for name, text in self._at_start.items() if name not in _changed_by_work}

    def difference(self, masters: CallHashes) -> str | None:
        """The warning for a rank whose call is not the master's. Only one of them may have imported some module."""
        names = [name for name, text in self.hashes.items() if masters.get(name, text) != text]
        if not names:
            return None
        listed = ", ".join(names[:_MOST_NAMES]) + (" and more" if len(names) > _MOST_NAMES else "")
        return (
            f"the ranks' calls differ in {listed}, but the ranks work together on one problem, and all get the result "
            "of rank 0. Pass the same on every rank, or pass comm=MPI.COMM_SELF to give each rank a problem of its own"
        )

    def end(self) -> None:
        now = self._present_hashes()
        _changed_by_work.difference_update(self._arguments)  # The next call may well pass other objects.
        _changed_by_work.update(name for name, text in now.items() if self._at_start.get(name, text) != text)

    def _present_hashes(self) -> CallHashes:
        given = sorted(name for name, value in self._arguments.items() if value is not None)
        objects = {"which arguments are given": given, **self._arguments, **_definitions(self._arguments.get("env"))}
        return digests_of(objects, exact=True).values


def _definitions(environment: Any) -> dict[str, Any]:
    """What an id or `module:name` stands for, as far as that is known without an import."""
    if not isinstance(environment, str):
        return {}
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(environment.rpartition(":")[2])
    module, _, name = (environment if spec is None else str(spec.entry_point)).rpartition(":")
    found = {"the registration of env": spec, "the definition of env": getattr(sys.modules.get(module), name, None)}
    return {label: each for label, each in found.items() if each is not None}
