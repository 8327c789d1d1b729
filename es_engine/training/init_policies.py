"""The policies from which a search starts: new networks, a Keras model, or a saved policy."""

import dataclasses
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec
from es_engine.policies.architecture import Architecture
from es_engine.policies.files import read_policy_file
from es_engine.policies.keras.models import keras_network
from es_engine.policies.networks import CNN, KERAS, Network, build_network
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.pixels import pixel_network
from es_engine.policies.policy import Policy
from es_engine.policies.policy_set import PolicySet
from es_engine.references import search_in
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.envs.policy_specs import PolicySpec
from es_engine.rollouts.observing import at_random, watch
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.seeds import Purpose, keys
from es_engine.training.config.schema import Settings

_STEPS_A_REFERENCE = 16  # so that the batch spans much of an episode


def init_policies(settings: Settings, env_factory: EnvFactory, found: EnvInfo, model: Any = None) -> PolicySet:
    """`model` is the Keras model or its factory, if Python passed one."""
    if settings.warm_start:
        return _saved_team(settings, env_factory, found)
    seeds = keys(settings.seed, Purpose.WEIGHTS, 0, range(len(found.policy_specs))).tolist()
    policy_specs = zip(found.policy_specs.items(), seeds, strict=True)
    policies = PolicySet(
        {name: _new_policy(role, settings, env_factory, model, seed) for (name, role), seed in policy_specs}
    )
    if settings.policy != CNN or not settings.network.reference_batch:
        return policies
    runner_spec = RunnerSpec(env_factory, policies.architectures, settings.rollout, found.slots)
    named = zip(policies, map(np.random.default_rng, seeds), strict=True)
    return PolicySet({name: _normalised(runner_spec, found, policies, name, settings, rng) for name, rng in named})


def _new_policy(role: PolicySpec, settings: Settings, env_factory: EnvFactory, model: Any, seed: int) -> Policy:
    observations, actions = ObservationCodec(role.observation_space), ActionCodec(role.action_space, settings.actions)
    network: Network
    if settings.policy.startswith(KERAS):
        network, weights = keras_network(settings.policy, model, env_factory.folders, observations, actions, seed)
    else:
        if settings.policy != CNN:
            network = build_network(settings.policy, observations.size, actions.outputs, settings.network)
        elif settings.filter.enabled:
            raise UsageError("policy cnn normalises its own layers, and takes no filter; set filter.enabled to false")
        else:
            network = pixel_network(observations.space, actions.outputs, settings.network)
        weights = network.initial_weights(np.random.default_rng(seed))
    return Policy(Architecture(observations, settings.filter, network, actions, role.agents), weights)


def _normalised(
    runner_spec: RunnerSpec,
    found: EnvInfo,
    policies: PolicySet,
    name: str,
    settings: Settings,
    rng: np.random.Generator,
) -> Policy:
    """The `cnn` policy with a reference batch from random play."""
    architecture = policies[name].architecture
    seen = watch(
        runner_spec, found, at_random(policies, rng), name, settings.network.reference_batch, _STEPS_A_REFERENCE
    )
    reference = np.array(seen, np.uint8 if architecture.observations.space.dtype == np.uint8 else np.float32)
    network = dataclasses.replace(architecture.network, reference=reference)  # type: ignore[call-arg]
    return Policy(dataclasses.replace(architecture, network=network), network.initial_weights(rng))


def _saved_team(settings: Settings, env_factory: EnvFactory, found: EnvInfo) -> PolicySet:
    """The saved networks, weights and filters, on spaces that may differ from theirs in bounds and types."""
    path = settings.warm_start
    saved = PolicySet.from_tree(search_in(env_factory.folders, read_policy_file, path)["team"])
    if len(saved) > 1 and set(found.policy_specs) - set(saved):
        raise UsageError(
            f"{env_factory.name} needs the policies {list(found.policy_specs)}, and {path} holds {list(saved)}"
        )
    policies = {}
    for name, role in found.policy_specs.items():
        old = saved[name] if len(saved) > 1 else next(iter(saved.values()))
        codecs = ObservationCodec(role.observation_space), ActionCodec(role.action_space, settings.actions)
        new = Architecture(codecs[0], settings.filter, old.architecture.network, codecs[1], role.agents)
        for kind, before, after in zip(("observation", "action"), _form(old.architecture), _form(new), strict=True):
            if before != after:
                now, then = (getattr(each, f"{kind}_space") for each in (role, old))
                raise UsageError(
                    f"warm_start needs spaces of the same form: the {kind} space of {env_factory.name} is {now!s:.200}, "
                    f"and that of {path} is {then!s:.200}"
                )
        policies[name] = Policy(new, old.weights, old.filter.moments)
    return PolicySet(policies)


def _form(architecture: Architecture) -> tuple[Any, Any]:
    """What gives each of the network's inputs and outputs its meaning."""
    observations, actions = architecture.observations, architecture.actions
    seen, done = ([(path, leaf.shape) for path, leaf in codec.leaves] for codec in (observations, actions))
    return (seen, observations.sizes), (done, [component.options for component in actions.components])
