"""Arrays and trees of NumPy arrays as x0."""

import collections
import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import es_engine as es
from es_engine.forms import tree_form_of
from es_engine.forms.stored import form_from_tree, form_tree
from es_engine.storage import load_tree, save_tree

OPTIMIZERS = [es.CMAES, es.SepCMAES, es.SNES, es.ARS, es.PGPE, es.OpenAIES, es.LMMAES, es.GA]
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    name: str


def start():
    return {"w": np.zeros((2, 3)), "b": [np.ones(2)]}


def flat(x):
    return np.concatenate([x["w"].ravel(), x["b"][0]])


def on_vector(x):
    return float(((x - np.arange(8)) ** 2).sum())


def on_tree(x):
    return on_vector(flat(x))


@pytest.mark.parametrize("cls", OPTIMIZERS)
def test_a_tree_is_searched_as_its_vector_is(cls):
    x0 = start()
    by_tree = es.minimize(on_tree, x0, algorithm=cls, max_generations=5)
    by_hand = es.minimize(on_vector, flat(x0), algorithm=cls, max_generations=5)
    assert flat(by_tree.x).tolist() == by_hand.x.tolist()
    assert flat(by_tree.mean).tolist() == by_hand.mean.tolist()
    assert flat(x0).tolist() == flat(start()).tolist()


def test_restarts_keep_the_form():
    result = es.minimize(on_tree, start(), sigma=2.0, max_evaluations=4000)
    assert "restart" in result.message
    np.testing.assert_allclose(flat(result.x), np.arange(8), atol=1e-5)


def test_containers_dtypes_and_constants_come_back():
    x0 = collections.OrderedDict(
        pair=Pair(np.ones(2, np.float16), (0.5, None)),
        layer=Layer(np.ones((), np.float32), "first"),
        mask=np.array([True, False]),
    )
    optimizer = es.CMAES(x0)
    assert optimizer.dimension == 4
    x = optimizer.ask()[0]
    assert type(x) is collections.OrderedDict
    assert x["pair"].left.dtype == np.float16
    assert type(x["pair"].right[0]) is float
    assert x["pair"].right[0] != 0.5
    assert x["pair"].right[1] is None
    assert (x["layer"].name, x["layer"].weight.shape, x["layer"].weight.dtype) == ("first", (), np.float32)
    x["mask"][:] = False
    assert optimizer.ask()[0]["mask"].tolist() == [True, False]


def test_one_array_twice_is_two_arrays():
    assert es.CMAES([np.zeros(3)] * 2).dimension == 6


@pytest.mark.parametrize("x0", [np.zeros((2, 3)), np.zeros((2, 3), int), [[0, 0, 0], [0, 0, 0]], np.zeros((3, 2)).T])
def test_a_matrix_gives_matrices(x0):
    candidates = es.CMAES(x0, population=6).ask()
    assert (candidates[0].shape, candidates[0].dtype) == ((2, 3), np.float64)
    assert np.asarray(candidates).shape == (6, 2, 3)
    assert (
        candidates[1:3].tolist() == candidates.batch(1, 3).tolist() == [candidates[1].tolist(), candidates[2].tolist()]
    )
    assert (
        np.asarray(candidates).reshape(6, 6).tolist() == np.asarray(es.CMAES(np.zeros(6), population=6).ask()).tolist()
    )


def test_a_batch_has_a_first_axis_and_gives_the_same_search():
    def f(batch):
        assert batch["mask"].shape == (len(batch["w"]), 1)
        return [on_tree({"w": w, "b": [b]}) for w, b in zip(batch["w"], batch["b"][0], strict=True)]

    batched = es.minimize(f, start() | {"mask": np.array([True])}, batched=True, max_generations=5)
    assert batched.fun == es.minimize(on_tree, start(), max_generations=5).fun


def test_bounds_sigma_and_known_points_may_have_the_form():
    known = {"w": np.full((2, 3), 0.25), "b": [np.full(2, 1.5)]}
    options = {"bounds": ({"w": np.full((2, 3), -1), "b": 0}, {"w": 1, "b": [2]}), "sigma": {"w": 0.5, "b": 0.1}}
    by_tree = es.minimize(on_tree, start(), inject=[known], max_generations=5, **options)
    options = {"bounds": ([-1] * 6 + [0] * 2, [1] * 6 + [2] * 2), "sigma": [0.5] * 6 + [0.1] * 2}
    by_hand = es.minimize(on_vector, flat(start()), inject=[flat(known)], max_generations=5, **options)
    assert flat(by_tree.x).tolist() == by_hand.x.tolist()


def test_each_constraint_gets_a_tree_of_its_own():
    def spoiling(x):
        value = x["w"][1, 2] - 1
        x["b"][0][:] = np.nan
        return value

    result = es.minimize(on_tree, start(), constraints=spoiling, sigma=2.0, max_generations=150)
    assert result.x["w"][1, 2] <= 1
    assert result.fun == pytest.approx(16, abs=0.1)


@pytest.mark.parametrize("overlap", [0, 1])
def test_a_saved_optimizer_goes_on_in_the_form(overlap):
    optimizer = es.CMAES(start(), overlap=overlap, bounds=(-5, {"w": 5, "b": 9}))
    optimizer.tell([on_tree(x) for x in optimizer.ask()])
    optimizer.ask()
    optimizer.save("opt.h5")
    loaded = es.load_optimizer("opt.h5")
    assert [on_tree(x) for x in loaded.ask()] == [on_tree(x) for x in optimizer.ask()]
    assert on_tree(loaded.best) == optimizer.best_fitness
    with pytest.raises(es.UsageError, match=r"has x0\['w'\] \(2, 3\), where like has x0\['w'\] \(3, 2\)"):
        es.load_optimizer("opt.h5", like=start() | {"w": np.zeros((3, 2))})


def test_a_resume_reaches_the_same_point_and_refuses_another_form():
    es.minimize(on_tree, start(), out="fit", max_generations=3)
    resumed = es.minimize(on_tree, start(), out="fit", max_generations=6)
    assert flat(resumed.x).tolist() == flat(es.minimize(on_tree, start(), max_generations=6).x).tolist()
    with pytest.raises(es.UsageError, match="another form of x0"):
        es.minimize(on_tree, start() | {"w": np.zeros((3, 2))}, out="fit", max_generations=9)


def test_a_users_optimizer_gets_vectors():
    class Greedy(es.Optimizer):
        def sample(self, rng):
            return self.centre + self.sigma * rng.standard_normal((self.population, self.dimension))

        def update(self, candidates, scores):
            self.centre[:] = candidates[int(scores.argmax())]

    result = es.minimize(on_tree, start(), algorithm=Greedy, max_generations=3)
    assert on_tree(result.mean) == result.fun


def cyclic():
    tree = {"w": np.zeros(2)}
    tree["self"] = tree
    return tree


@pytest.mark.parametrize(
    ("x0", "options", "message"),
    [
        ({"a": 0, "b": 1.0}, {}, r"x0\['a'\] is the integer 0"),
        ({"a": "text"}, {}, "nothing to search"),
        ({"a": np.zeros((0, 3))}, {}, "nothing to search"),
        ({"a": np.ones(2, complex)}, {}, "is complex"),
        ({"a": np.array([1, np.nan])}, {}, r"x0\['a'\] holds NaN"),
        ({"a": es.Real(0, 1), "b": np.zeros(2)}, {}, "parameter b must be an es.Real"),
        ({"a": {"b": es.Real(0, 1)}, "c": np.zeros(2)}, {}, r"x0\['a'\]\['b'\] is an es.Real"),
        (iter([np.zeros(2)]), {}, "pass the model"),
        ([np.zeros(3), np.ones(3)], {"bounds": [(-1, 1), (0, 3)]}, "must be one number or 6"),
        (cyclic(), {}, "contains itself"),
        ({"a": [0.0] * 100_001}, {}, "more than 100,000 arrays"),
        (start(), {"sigma": {"w": 1.0}}, r"sigma\['b'\]\[0\] is missing"),
        (start(), {"bounds": (-9, {"w": np.ones(3), "b": 2})}, r"bounds\[1\]\['w'\] must have the shape \(2, 3\)"),
    ],
)
def test_a_bad_tree_is_named(x0, options, message):
    with pytest.raises(es.UsageError, match=message):
        es.CMAES(x0, **options)


def test_integers_in_a_tree_are_not_left_out_in_silence():
    with pytest.warns(RuntimeWarning, match=r"x0\['b'\] holds integers"):
        assert es.CMAES({"w": np.zeros(2), "b": np.array([0, 0])}).dimension == 2


leaves = arrays.arrays(
    st.sampled_from([np.float16, np.float32, np.float64]),
    arrays.array_shapes(min_dims=0, max_dims=3, max_side=3),
    elements=st.integers(-9, 9),
)
trees = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, st.none()),
        st.dictionaries(st.text(max_size=3) | st.integers(0, 9), inner, max_size=3),
    ),
    max_leaves=6,
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(tree=trees)
def test_any_tree_survives_its_row_and_a_file(tree, tmp_path_factory):
    x0 = {"tree": tree, "one": np.ones(1)}
    form = tree_form_of(x0)
    path = tmp_path_factory.getbasetemp() / "form.h5"
    save_tree(path, form_tree(form), kind="optimizer")
    for each in (form, form_from_tree(load_tree(path, kind="optimizer"))):
        assert repr(each.point(form.row(x0))) == repr(x0)


def test_neither_pytorch_nor_jax_is_imported_without_their_objects():
    script = (
        "import sys, numpy as np, es_engine as es\n"
        "for name in es.__all__: getattr(es, name)\n"
        "es.minimize(lambda x: x['a'].sum(), {'a': np.zeros((2, 2))}, max_generations=1, checkpoint='c.h5')\n"
        "es.load_optimizer('c.h5').best\n"
        "assert not {'torch', 'jax'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
