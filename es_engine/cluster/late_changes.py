"""Notices a value that the script or a callback changes between two maps. The workers keep the one that they have."""

import time
from typing import Any

from es_engine.cluster.calls import definitions_of
from es_engine.cluster.digests import Dependencies

_FREE_SECONDS = 0.2  # for hashes; beyond these, they get a fraction of the time, and some maps go unwatched
_TIME_FRACTION = 0.005


class LateChanges:
    """Watches what one work function depends on. What changes during a map is the work's own, such as a counter."""

    def __init__(self, work: Any) -> None:
        self._work = work
        self._began = time.monotonic()
        self._spent = 0.0
        self._ignored: set[str] = set()
        self._hashes: dict[str, str] = {}
        self._are_hashes_recent = True  # false if the last chance to take them was passed over
        self._is_second_of_pair = True  # Hashes are taken in pairs, so that a change can be placed.

    def warning(self, *, is_after_map: bool) -> str | None:
        """Call before and after each map."""
        began = time.monotonic()
        can_tell_when = self._are_hashes_recent and not is_after_map
        if self._spent > _FREE_SECONDS + _TIME_FRACTION * (began - self._began) and not self._is_second_of_pair:
            self._are_hashes_recent = False
            return None
        self._is_second_of_pair = not self._are_hashes_recent or not self._hashes
        self._are_hashes_recent = True
        scalars: list[Any] = []
        own = Dependencies(self._work, scalars.append)
        named = Dependencies([definitions_of(text) for text in scalars if type(text) is str])
        hashes = {"an argument": own.text} | own.variables | named.variables
        changed = {name for name, text in hashes.items() if self._hashes.get(name, text) != text} - self._ignored
        self._ignored |= changed
        self._hashes = hashes
        if changed and not can_tell_when:
            changed &= own.constants() | named.constants()
        self._spent += time.monotonic() - began
        if not changed:
            return None
        return (
            f"{', '.join(sorted(changed))} changed after the workers were set up. They keep the old value, so their "
            "results differ from this process's. Start a new search or sampler after such a change, or use one process"
        )
