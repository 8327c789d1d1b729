"""The mappings between a policy and its tree in a file."""

import dataclasses

import numpy as np
import pytest
from gymnasium import spaces

import es_engine as es
from es_engine.policies import file_format
from es_engine.policies.policy_set import PolicySet
from es_engine.storage import keys, load_tree, save_tree

STORED_CLASSES = [
    file_format.FILTER_SETTINGS,
    file_format.ACTION_SETTINGS,
    *file_format.LAYER_KINDS.values(),
    *file_format.NETWORK_KINDS.values(),
]
RELEASED_FILES = [
    "policies/bins.h5",
    "policies/cnn.h5",
    "policies/discrete.h5",
    "runs/gru/policy.h5",
    "runs/lstm/policy.h5",
    "runs/team/policy.h5",
    "runs/keras-chain/policy.h5",
    "runs/keras-graph/policy.h5",
]


@pytest.mark.parametrize("stored_class", STORED_CLASSES, ids=lambda stored_class: stored_class.cls.__name__)
def test_every_field_has_a_key(stored_class):
    fields = [field.name for field in dataclasses.fields(stored_class.cls) if field.name != "make_module"]  # code
    assert sorted(stored_class.stored.values()) == sorted(fields)


@pytest.mark.parametrize("name", RELEASED_FILES)
def test_a_released_policy_is_written_back_as_it_was(repository, name):
    released = load_tree(repository / "tests/released/files" / name, kind="policy")[keys.POLICIES]
    save_tree("again.h5", PolicySet.from_tree(released).tree(), kind="policy")
    np.testing.assert_equal(load_tree("again.h5", kind="policy"), released)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("filter", {"whitening": True}, "unknown key 'whitening'"),
        ("actions", {"repeat": 4}, "unknown key 'repeat'"),
        ("network", {"skip": True}, "unknown key 'skip'"),
        ("network", {"kind": "Transformer"}, "Transformer"),
        ("observation_space", {"kind": "Text"}, "unknown kind 'Text'"),
    ],
)
def test_a_policy_from_a_newer_version_is_refused(part, change, message):
    tree = es.Policy.new(spaces.MultiBinary(2), spaces.Discrete(2), "linear").tree()
    tree["architecture"][part] |= change
    with pytest.raises(es.UsageError, match=f"needs a newer es-engine: .*{message}"):
        es.Policy.from_tree(tree)
