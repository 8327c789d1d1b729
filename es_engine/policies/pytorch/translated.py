"""A PyTorch module whose layers the kernels run, and the way back from their weights to its `state_dict`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.forms.stored import form_from_tree
from es_engine.policies.networks import Floats, Network
from es_engine.storage import Tree


@dataclass(frozen=True, eq=False)
class TranslatedNetwork(Network):
    """Its weights are laid out as for any network. A *row* has the module's own order: see `ModuleForm`."""

    form: Tree  # the stored form of the module, with its frozen parameters and its buffers
    first_row: Floats  # It supplies the parameters that no layer uses.
    positions: Array  # of each weight in a row

    def row_of(self, weights: Floats) -> Floats:
        row = self.first_row.copy()
        row[self.positions] = weights
        return row

    def state_dict(self, weights: Floats) -> Any:
        return form_from_tree(self.form).point(self.row_of(weights))

    def weights_of(self, state_dict: Any) -> Floats:
        """The reverse of `state_dict`."""
        return np.asarray(form_from_tree(self.form).row(state_dict)[self.positions], np.float32)
