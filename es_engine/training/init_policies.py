"""The policies from which a search starts: new networks, a user's model, or a saved policy."""

import dataclasses
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec
from es_engine.policies.architecture import Architecture
from es_engine.policies.keras.conversion import keras_network
from es_engine.policies.network_names import CNN, KERAS, TORCH
from es_engine.policies.networks import Network, build_network
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.pixels import pixel_network
from es_engine.policies.policy import Policy
from es_engine.policies.policy_set import PolicySet
from es_engine.policies.pytorch.conversion import torch_network
from es_engine.policies.pytorch.sources import with_modules
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.envs.policy_specs import PolicySpec
from es_engine.rollouts.observing import collect_observations, random_policies
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.seeds import Purpose, keys
from es_engine.training.config.schema import Settings
from es_engine.training.warm_start import saved_policies

_STEPS_PER_REFERENCE = 16  # between two observations of a reference batch, so that it spans much of an episode


def init_policies(settings: Settings, env_factory: EnvFactory, env_info: EnvInfo, model: Any = None) -> PolicySet:
    """`model` is the Keras model, the PyTorch module or the factory, if Python passed one."""
    if settings.warm_start:
        return with_modules(saved_policies(settings, env_factory, env_info), model, env_factory.folders)
    names = list(env_info.policy_specs)
    seed_list = keys(settings.seed, Purpose.WEIGHTS, 0, range(len(names))).tolist()
    seeds = dict(zip(names, seed_list, strict=True))
    policies = {}
    for name, policy_spec in env_info.policy_specs.items():
        policies[name] = _new_policy(policy_spec, settings, env_factory, model, seeds[name])
    if settings.policy == CNN and settings.network.reference_batch:
        return _with_reference_batches(PolicySet(policies), settings, env_factory, env_info, seeds)
    return PolicySet(policies)


def _new_policy(policy_spec: PolicySpec, settings: Settings, env_factory: EnvFactory, model: Any, seed: int) -> Policy:
    observations = ObservationCodec(policy_spec.observation_space)
    actions = ActionCodec(policy_spec.action_space, settings.actions)
    network: Network
    if settings.policy.startswith(KERAS):
        network, weights = keras_network(settings.policy, model, env_factory.folders, observations, actions, seed)
    elif settings.policy.startswith(TORCH):
        network, weights = torch_network(
            settings.policy, model, env_factory.folders, observations, actions, seed, settings.filter
        )
    else:
        network = _built_in_network(settings, observations, actions)
        weights = network.initial_weights(np.random.default_rng(seed))
    return Policy(Architecture(observations, settings.filter, network, actions, policy_spec.agents), weights)


def _built_in_network(settings: Settings, observations: ObservationCodec, actions: ActionCodec) -> Network:
    if settings.policy != CNN:
        return build_network(settings.policy, observations.size, actions.outputs, settings.network)
    if settings.filter.enabled:
        raise UsageError("policy cnn normalises its own layers, and takes no filter; set filter.enabled to false")
    return pixel_network(observations.space, actions.outputs, settings.network)


def _with_reference_batches(
    policies: PolicySet, settings: Settings, env_factory: EnvFactory, env_info: EnvInfo, seeds: dict[str, int]
) -> PolicySet:
    """Give each `cnn` policy the observations for its virtual batch normalisation, collected with random actions."""
    runner_spec = RunnerSpec(env_factory, policies.architectures, settings.rollout, env_info.slots)
    count = settings.network.reference_batch
    normalised = {}
    for name, policy in policies.items():
        rng = np.random.default_rng(seeds[name])
        at_random = random_policies(policies, rng)
        observations = collect_observations(runner_spec, env_info, at_random, name, count, _STEPS_PER_REFERENCE)
        dtype = np.uint8 if policy.observation_space.dtype == np.uint8 else np.float32
        reference = np.array(observations, dtype)
        network = dataclasses.replace(policy.architecture.network, reference=reference)  # type: ignore[call-arg]
        architecture = dataclasses.replace(policy.architecture, network=network)
        normalised[name] = Policy(architecture, network.initial_weights(rng))
    return PolicySet(normalised)
