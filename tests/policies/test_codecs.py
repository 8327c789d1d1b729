"""The codecs on random nested spaces, against Gymnasium's own flattening, batching and `contains`."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.file_format import space_from_tree, space_tree
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.spaces import leaves, value_at
from es_engine.storage import load_tree, save_tree
from es_native.kernel_spec import Rounding

quick = settings(derandomize=True, deadline=None, database=None, max_examples=60)
shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
seeds = st.integers(0, 2**31)


@st.composite
def boxes(draw):
    dtype = np.dtype(draw(st.sampled_from(["f2", "f4", "f8", "i1", "u1", "i2", "u4", "i8", "?"])))
    shape = draw(shapes)
    if dtype.kind == "b":
        return spaces.Box(0, 1, shape, dtype.type)
    if dtype.kind == "f":
        numbers = st.floats(-1000, 1000, width=8 * dtype.itemsize).map(lambda x: x + 0.0)  # turns -0.0 into 0.0
    else:
        numbers = st.integers(max(np.iinfo(dtype).min, -(2**50)), min(np.iinfo(dtype).max, 2**50) - 1)
    size = int(np.prod(shape))
    pairs = draw(st.lists(st.tuples(numbers, numbers), min_size=size, max_size=size))
    low, high = np.sort(np.array(pairs, dtype)).T
    if dtype.kind == "f":
        a_few_indices = st.lists(st.integers(0, size - 1), max_size=2)
        low[draw(a_few_indices)] = -np.inf
        high[draw(a_few_indices)] = np.inf
    return spaces.Box(low.reshape(shape), high.reshape(shape), shape, dtype.type)


@st.composite
def multi_discretes(draw):
    rng = np.random.default_rng(draw(seeds))
    shape = draw(shapes.filter(len))
    dtype = draw(st.sampled_from([np.int8, np.int64]))
    return spaces.MultiDiscrete(rng.integers(1, 5, shape), dtype, start=rng.integers(-9, 9, shape))


keys = st.text(max_size=3) | st.integers(-2, 2) | st.tuples(st.text(max_size=1), st.integers(0, 2))
discretes = st.builds(spaces.Discrete, st.integers(1, 6), start=st.integers(-(2**40), 2**40))
multi_binaries = st.builds(spaces.MultiBinary, st.integers(1, 4) | shapes.filter(len))


def containers_of(children):
    tuples = st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)
    dicts = st.dictionaries(keys, children, min_size=1, max_size=3)
    return tuples | dicts.map(lambda by_key: spaces.Dict(list(by_key.items())))


any_space = st.recursive(boxes() | discretes | multi_discretes() | multi_binaries, containers_of, max_leaves=6)


def samples(space, seed, count):
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def decode(components, outputs):
    """What the kernel does with a network's outputs. test_spaces.py runs the kernel itself."""
    remaining = iter(outputs)
    for component in components:
        if component.options:
            value = np.argmax([next(remaining) for _ in range(component.options)])
        elif component.tanh:
            value = np.tanh(next(remaining))
        else:
            value = next(remaining)
        value = np.clip(component.offset + component.scale * value, component.low, component.high)
        if component.rounding == Rounding.FLOAT32:
            value = np.float32(value)
        elif component.rounding == Rounding.INTEGER:
            value = np.rint(value)
        yield float(value)


def flat(space, element):
    """Gymnasium's flattening, leaf by leaf, so that no leaf is converted to the dtype of another."""
    pieces = [spaces.flatten(leaf.space, value_at(element, leaf.path)) for leaf in leaves(space, "element")]
    return np.concatenate([np.ravel(piece).astype(float) for piece in pieces])


def can_have_bins(space):
    """Whether the bounds of every Box are at most a million apart."""
    boxes = [leaf.space for leaf in leaves(space, "action") if isinstance(leaf.space, spaces.Box)]
    return all((box.high.astype(float) - box.low.astype(float) <= 1e6).all() for box in boxes)


@quick
@given(any_space, seeds)
def test_an_observation_is_flattened_as_gymnasium_does(space, seed):
    codec = ObservationCodec(space)
    assert codec.size == spaces.flatdim(space)
    vector = np.full(codec.size, np.nan)
    write = codec.writer(vector)
    for observation in samples(space, seed, 2):
        codec.check(observation)
        write(observation)
        assert vector.tolist() == flat(space, observation).tolist()


@quick
@given(any_space, seeds)
def test_a_batch_of_observations_is_written_row_by_row(space, seed):
    codec = ObservationCodec(space)
    observations = samples(space, seed, 3)
    batch = concatenate(space, observations, create_empty_array(space, 3))
    rows = np.full((3, codec.size + 5), np.nan)[:, :-5]  # apart in memory, as lanes are
    codec.check(batch, (3,))
    codec.writer(rows)(batch)
    assert rows.tolist() == [flat(space, observation).tolist() for observation in observations]


@quick
@given(any_space, seeds, st.sampled_from(["scale", "tanh", "clip"]), st.sampled_from([0, 0, 2, 7]))
def test_any_outputs_give_an_action_of_the_space(space, seed, squash, bins):
    assume(bins == 0 or can_have_bins(space))
    codec = ActionCodec(space, ActionSettings(squash, bins))
    row_scales = [[0], [1], [1e38]]
    outputs = np.random.default_rng(seed).standard_normal((3, codec.outputs)) * row_scales
    numbers = np.zeros((3, len(codec.components) + 5))[:, :-5]  # apart in memory, as lanes are
    read_each = [codec.reader(row) for row in numbers]
    read_batch = codec.reader(numbers)
    numbers[:] = [list(decode(codec.components, row)) for row in outputs]
    batch = list(iterate(batch_space(space, 3), read_batch()))
    for read, from_batch in zip(read_each, batch, strict=True):
        assert space.contains(read())
        assert np.isfinite(flat(space, read())).all()
        assert flat(space, from_batch).tolist() == flat(space, read()).tolist()


@quick
@given(any_space)
def test_noise_is_for_float_numbers_only(space):
    is_float = []
    for leaf in leaves(space, "action"):
        is_float += [leaf.space.dtype.kind == "f" for _ in np.ndindex(leaf.space.shape)]
    components = ActionCodec(space, ActionSettings()).components
    assert [component.noisy for component in components] == is_float


@quick
@given(space=any_space)
def test_a_space_comes_back_from_a_file_in_the_same_order(space, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "space.h5"
    save_tree(path, space_tree(space), kind="test")
    found = space_from_tree(load_tree(path, kind="test"))
    assert found == space
    assert repr(list(leaves(found, "x"))) == repr(list(leaves(space, "x")))


def test_bins_are_evenly_spaced_from_bound_to_bound():
    codec = ActionCodec(spaces.Box(-1.0, 3.0, (1,)), ActionSettings(bins=5, noise=1.0))
    assert [next(decode(codec.components, outputs)) for outputs in np.eye(5)] == [-1, 0, 1, 2, 3]
    assert not codec.components[0].noisy


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_category_outside_its_space_is_named(batch):
    codec = ObservationCodec(spaces.Dict(hand=spaces.Discrete(3, start=5)))
    with pytest.raises(UsageError, match=r"observation\['hand'\] is 4, which is outside Discrete\(3, start=5\)"):
        codec.writer(np.zeros((*batch, 3)))({"hand": np.full(batch, 4)})


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_category_that_is_nan_stays_nan(batch):
    vector = np.zeros((*batch, 3))
    ObservationCodec(spaces.Discrete(3)).writer(vector)(np.full(batch, np.nan))
    assert np.isnan(vector).any(axis=-1).all()
