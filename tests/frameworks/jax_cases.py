"""JAX's arrays and trees as x0. test_jax.py runs these."""

import jax
import jax.numpy as jnp
import numpy as np

import es_engine as es


@jax.tree_util.register_pytree_node_class
class Scaled:
    def __init__(self, weight, factor):
        self.weight = weight
        self.factor = factor

    def tree_flatten(self):
        return (self.weight,), self.factor

    @classmethod
    def tree_unflatten(cls, factor, children):
        return cls(*children, factor)


def loss(x):
    return jnp.sum((x["layer"].weight * x["layer"].factor - 1) ** 2) + jnp.sum(x["half"] ** 2)


def start():
    layer = Scaled(jnp.zeros((2, 2)), 2)
    return {"layer": layer, "half": jnp.ones(2, jnp.bfloat16), "step": jnp.array(7), "key": jax.random.key(3)}


def test_a_tree_with_a_registered_class_goes_through_vmap():
    result = es.minimize(jax.jit(jax.vmap(loss)), start(), batched=True, target=1e-4, checkpoint="fit.h5")
    assert jax.tree.structure(result.x) == jax.tree.structure(start())
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result.x))
    assert (result.x["half"].dtype, int(result.x["step"])) == (jnp.bfloat16, 7)
    np.testing.assert_allclose(result.x["layer"].weight, 0.5, atol=0.01)
    assert loss(es.load_optimizer("fit.h5", like=start()).best) == loss(result.x)
    assert es.load_optimizer("fit.h5").best["half"].dtype == jnp.bfloat16


def test_a_vector_stays_an_array_of_jax():
    optimizer = es.SNES(jnp.zeros(3))
    optimizer.tell(jnp.sum(optimizer.ask().batch() ** 2, axis=1))
    assert isinstance(optimizer.best, jax.Array)
    assert optimizer.best.dtype == jnp.float32
