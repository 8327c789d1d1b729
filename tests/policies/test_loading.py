"""Loading a policy file runs no code, and refuses what the kernels could not run safely."""

import sys
from pathlib import Path

import pytest
from gymnasium import spaces

import es_engine as es
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings
from es_engine.policies.networks import NetworkSettings
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.pixels import pixel_network
from es_engine.policies.policy_set import PolicySet
from es_engine.storage import keys, load_tree, save_tree


def test_loading_imports_nothing_that_the_file_names():
    Path("named_in_a_file.py").write_text("import gymnasium\nmake = lambda: gymnasium.make('CartPole-v1')")
    es.train("CartPole-v1", generations=1, population=4, eval_every=0, quiet=True, out="run")
    tree = load_tree("run/policy.h5", kind="policy")
    tree["settings"]["env"] = "named_in_a_file:make"
    tree[keys.POLICIES]["policies"][0]["architecture"]["network"]["name"] = "keras:named_in_a_file:make"
    save_tree("run/policy.h5", tree, kind="policy")
    assert es.load_policy("run").act([0, 0, 0, 0]) in (0, 1)
    assert "named_in_a_file" not in sys.modules


@pytest.mark.parametrize(
    ("index", "change"),
    [
        (0, {"frames": 7}),
        (1, {"strides": (1, 2)}),
        (1, {"strides": (0, 1)}),
        (2, {"image": (4, 4, 160)}),
        (3, {"inputs": 256, "outputs": 128}),
        (4, {"inputs": 2, "outputs": 256}),
        (4, {"kind": "Attention"}),
    ],
)
def test_layers_that_would_overrun_a_kernels_memory_are_refused(index, change):
    observations = ObservationCodec(spaces.Box(0, 1, (2, 6, 6)))
    actions = ActionCodec(spaces.Discrete(2), ActionSettings())
    network = pixel_network(observations.space, 2, NetworkSettings())
    architecture = Architecture(observations, FilterSettings(enabled=False), network, actions)
    policy = es.Policy(architecture, [0] * network.size)
    tree = PolicySet({"default": policy}).tree()
    assert PolicySet.from_tree(tree)["default"].architecture.network.layers == network.layers
    tree["policies"][0]["architecture"]["network"]["layers"][index] |= change
    save_tree("policy.h5", {keys.POLICIES: tree}, kind="policy")
    with pytest.raises(es.UsageError, match="damaged"):
        es.load_policy("policy.h5")
