"""Saving and restoring the attributes that change during a run, as a plain tree."""

import copy
from typing import ClassVar

from es_engine.errors import UsageError
from es_engine.storage import Tree
from es_engine.storage.records import Stored, stored_values


class Stateful:
    """An object whose class names the attributes that change during a run. A subclass names only its own.

    A user's class lists them in `saved`, and their names are also their keys in a file. A class of this package
    declares `stored = {"key in the file": "attribute"}`, so that renaming an attribute cannot change a file.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    stored: ClassVar[Stored] = {}
    stored_if_set: ClassVar[Stored] = {}  # like `stored`, for attributes that are None unless some feature is used

    def state(self) -> Tree:
        """A copy of all that changes during a run, as arrays, numbers, strings, lists and dicts."""
        values = stored_values(self, self._attributes_by_key())
        return {
            key: value.state() if isinstance(value, Stateful) else copy.deepcopy(value) for key, value in values.items()
        }

    def load_state(self, tree: Tree) -> None:
        """Continue from what `state` returned, on an object that was made with the same arguments."""
        attributes = self._attributes_by_key()
        missing = [key for key in attributes if key not in tree]
        if missing:
            raise UsageError(f"the saved state lacks {', '.join(missing)}, which {type(self).__name__} needs")
        for key, attribute in attributes.items():
            current = getattr(self, attribute, None)
            if isinstance(current, Stateful):
                current.load_state(tree[key])
            else:
                setattr(self, attribute, copy.deepcopy(tree[key]))

    def _attributes_by_key(self) -> Stored:
        attributes = self._declared("stored")
        for cls in reversed(type(self).__mro__):
            attributes.update({name: name for name in vars(cls).get("saved", ())})
        for key, attribute in self._declared("stored_if_set").items():
            if getattr(self, attribute) is not None:
                attributes[key] = attribute
        return attributes

    def _declared(self, kind: str) -> dict[str, str]:
        attributes: dict[str, str] = {}
        for cls in reversed(type(self).__mro__):
            attributes.update(vars(cls).get(kind, {}))
        return attributes
