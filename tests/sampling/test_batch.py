"""`es.Batch`: returns, advantages, files and errors."""

import h5py
import numpy as np
import pytest

import es_engine as es


def random_batch(seed):
    """Unrolls that terminate, are truncated or are only paused. For each row, also the last row of its unroll."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 7, 12)
    last = np.cumsum(lengths) - 1
    kinds = rng.integers(3, size=12)
    rows = np.arange(lengths.sum())
    seen = rng.standard_normal((len(rows), 2))
    following = np.roll(seen, -1, axis=0)
    following[last] = rng.standard_normal((12, 2))
    batch = es.Batch(
        observation=seen,
        next_observation=following,
        reward=rng.standard_normal(len(rows)),
        terminated=np.isin(rows, last[kinds == 0]),
        truncated=np.isin(rows, last[kinds == 1]),
        step=np.concatenate([np.arange(length) for length in lengths]),
        unroll_id=np.repeat(np.arange(12) // 2, lengths),  # as from two samplers, whose ids collide
    )
    return batch, np.repeat(last, lengths)


def value(observations):
    return observations @ [1.0, -2.0] + 3


@pytest.mark.parametrize("seed", range(10))
def test_returns_and_advantages_bootstrap_unless_the_episode_terminated(seed):
    batch, last = random_batch(seed)
    after = value(batch["next_observation"]) * ~batch["terminated"]
    errors = batch["reward"] + 0.9 * after - value(batch["observation"])
    spans = [np.arange(row, end + 1) for row, end in enumerate(last)]
    plain = [batch["reward"][span] @ 0.9 ** np.arange(len(span)) for span in spans]
    tails = [0.9 ** len(span) * after[span[-1]] for span in spans]
    np.testing.assert_allclose(batch.with_returns(0.9)["discounted_return"], plain)
    np.testing.assert_allclose(batch.with_returns(0.9, value)["discounted_return"], np.add(plain, tails))
    expected = [errors[span] @ 0.72 ** np.arange(len(span)) for span in spans]
    np.testing.assert_allclose(batch.with_advantages(value, 0.9, 0.8)["advantage"], expected)
    np.testing.assert_allclose(batch.with_advantages(value, 0.9, 1.0)["value_target"], np.add(plain, tails))
    assert "advantage" not in batch
    assert len(batch.unrolls()) == 12


def test_a_batch_survives_splitting_and_a_file(columns):
    batch, _ = random_batch(0)
    es.Batch.concatenate([batch[:0], es.Batch(), *batch.unrolls()]).save("batch.h5")
    loaded = es.Batch.load("batch.h5")
    assert columns(loaded) == columns(batch)
    assert loaded["terminated"].dtype == bool
    with h5py.File("batch.h5") as file:
        assert file["arrays/reward"][:].tolist() == batch["reward"].tolist()
    assert len(batch[:0].with_advantages(value).with_returns(value=value)) == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda batch: batch["rewards"], "did you mean 'reward'"),
        (lambda batch: batch.__setitem__("extra", [1, 2]), "extra has 2 rows"),
        (lambda batch: batch.__setitem__("extra", ["a"] * len(batch)), "real numbers"),
        (lambda batch: es.Batch.concatenate([batch, batch.with_returns()]), "columns discounted_return"),
        (lambda batch: es.Batch.concatenate([{"hare": batch}]), "join each policy's own"),
        (lambda batch: es.Batch([1, 2]), "a dict of columns"),
        (lambda batch: es.Batch(extra=[[1], [1, 2]]), "the same shape"),
        (lambda batch: es.Batch(batch, reward=batch["reward"][:, None]).with_returns(), "one number a row"),
        (lambda batch: batch.with_advantages(0.99), "value must be a function"),
        (lambda batch: batch.with_returns(1.5), "gamma must be"),
        (lambda batch: batch.with_advantages(lambda rows: rows), "a number for each"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(es.UsageError, match=message):
        mistake(random_batch(0)[0])
