"""State as a plain tree, from a list of attribute names."""

import copy
from typing import ClassVar

from es_engine.errors import UsageError
from es_engine.storage import Tree


class Stateful:
    """A class lists in `saved` the attributes that change during a run. Its subclasses list only their own."""

    saved: ClassVar[tuple[str, ...]] = ()

    def state(self) -> Tree:
        """A copy of all that changes during a run, as arrays, numbers, strings, lists and dicts."""
        values = {name: getattr(self, name) for name in self._saved_names()}
        return {
            name: value.state() if isinstance(value, Stateful) else copy.deepcopy(value)
            for name, value in values.items()
        }

    def load_state(self, tree: Tree) -> None:
        """Continue from what `state` returned, on an object that was made with the same arguments."""
        names = self._saved_names()
        if missing := [name for name in names if name not in tree]:
            raise UsageError(f"the saved state lacks {', '.join(missing)}, which {type(self).__name__} needs")
        for name in names:
            part = getattr(self, name, None)
            if isinstance(part, Stateful):
                part.load_state(tree[name])
            else:
                setattr(self, name, copy.deepcopy(tree[name]))

    def _saved_names(self) -> list[str]:
        return [name for cls in reversed(type(self).__mro__) for name in vars(cls).get("saved", ())]
