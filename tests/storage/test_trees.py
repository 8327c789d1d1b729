from pathlib import Path

import h5py
import numpy as np
import pytest

from es_engine.errors import UsageError
from es_engine.storage import DamagedFileError, load_tree, save_tree

TREE = {"a/b": np.arange(6, dtype=np.float32).reshape(2, 3), "a_b": np.zeros(0), "é": [2**70, None, -np.inf, {"": "x"}]}


def test_a_tree_comes_back_whole():
    save_tree("a.h5", TREE, kind="test")
    np.testing.assert_equal(load_tree("a.h5", kind="test"), TREE)
    assert [path.name for path in Path().iterdir()] == ["a.h5"]


def test_damage_never_gives_other_content():
    save_tree("a.h5", TREE, kind="test")
    content, rng, refused = Path("a.h5").read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(len(content), size=100).tolist():
        for damaged in (content[:place], content[:place] + bytes([content[place] ^ 16]) + content[place + 1 :]):
            Path("b.h5").write_bytes(damaged)
            try:
                np.testing.assert_equal(load_tree("b.h5", kind="test"), TREE)
            except DamagedFileError:
                refused += 1
    assert refused > 100


def test_a_file_of_another_kind_or_maker_is_refused():
    save_tree("a.h5", TREE, kind="test")
    with pytest.raises(UsageError, match="of kind 'test'; expected 'policy'"):
        load_tree("a.h5", kind="policy")
    h5py.File("b.h5", "w").close()
    with pytest.raises(UsageError, match="did not write it"):
        load_tree("b.h5", kind="policy")
