"""A sum tree, which draws an index in proportion to its priority (Schaul et al. 2016).

The tree is one array whose length is a power of two. Its second half holds the priorities, node k is the sum of nodes
2k and 2k + 1, and node 1 is the total.
"""

from es_native.arrays import Float64Array, Int64Array
from es_native.jit import kernel


@kernel(allocates=False)
def add_up(tree: Float64Array) -> None:
    """Fill the sums from the priorities."""
    for node in range(len(tree) // 2 - 1, 0, -1):
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel(allocates=False)
def assign(tree: Float64Array, indices: Int64Array, priorities: Float64Array) -> None:
    """Change priorities, in order. Each sum is computed afresh, so that no rounding error builds up."""
    first_leaf = len(tree) // 2
    for k in range(len(indices)):
        node = first_leaf + indices[k]
        tree[node] = priorities[k]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel(allocates=False)
def find(tree: Float64Array, masses: Float64Array, indices: Int64Array) -> None:
    """For each mass, the index at which the running sum passes it. Rounding never leads to a priority of zero."""
    first_leaf = len(tree) // 2
    for k in range(len(masses)):
        mass = masses[k]
        node = 1
        while node < first_leaf:
            node *= 2  # the left child
            if mass >= tree[node] and tree[node + 1] > 0:
                mass -= tree[node]
                node += 1
        indices[k] = node - first_leaf
