"""A sum tree, which draws an index in proportion to its priority (Schaul et al. 2016).

The tree is one array whose length is a power of two. Its second half holds the priorities, node k is the sum of nodes
2k and 2k + 1, and node 1 is the total.
"""

import numpy as np
from numpy.typing import NDArray

from es_native.jit import kernel

Vector = NDArray[np.float64]


@kernel(_nrt=False)
def add_up(tree: Vector) -> None:
    """Fill the sums from the priorities."""
    for node in range(len(tree) // 2 - 1, 0, -1):
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel(_nrt=False)
def assign(tree: Vector, indices: NDArray[np.int64], priorities: Vector) -> None:
    """Change priorities, in order. The sums are formed anew, so that no rounding error builds up."""
    for k in range(len(indices)):
        node = len(tree) // 2 + indices[k]
        tree[node] = priorities[k]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel(_nrt=False)
def find(tree: Vector, masses: Vector, indices: NDArray[np.int64]) -> None:
    """For each mass, the index at which the running sum passes it. Rounding never leads to a priority of zero."""
    for k in range(len(masses)):
        node, mass = 1, masses[k]
        while node < len(tree) // 2:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:
                mass -= tree[node]
                node += 1
        indices[k] = node - len(tree) // 2
