"""The defaults for a task that has no preset. They go by the size of its policy and the kind of its actions."""

from typing import Any

from gymnasium import spaces

from es_engine.policies.network_names import kind_and_widths
from es_engine.policies.observations import ObservationCodec, is_one_hot
from es_engine.policies.spaces import Space, leaves
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.inspection import inspect_env
from es_engine.storage import Tree

_FEW_INPUTS = 16  # as a pendulum or a lander has; a body with legs has more
_MOST_INPUTS_FOR_HIDDEN_LAYER = 32  # With more, a linear policy has enough features, and far fewer weights.
_MOST_INPUTS = 1000  # More are usually pixels.
_HIDDEN_UNITS = 16
_SIGMA_TIMES_INPUTS = 2.0
_LARGEST_SIGMA = 0.3
_FIRST_MAX_STEPS = 300
_GROWTH_STEPS = 10_000_000  # If episodes grow sooner, a body that has only learnt to stand uses up the steps.


def task_defaults(env_factory: EnvFactory, policy: str | None) -> Tree:
    """A table in the form of a preset's. It is empty for a kind of task on which these rules were not measured.

    `policy` is the user's, if there is one.
    """
    env_info = inspect_env(env_factory)
    policy_spec, *others = env_info.policy_specs.values()
    observations = ObservationCodec(policy_spec.observation_space)
    has_categories = any(is_one_hot(leaf.space) for leaf in observations.leaves)
    if others or policy_spec.agents or has_categories or observations.size > _MOST_INPUTS:
        return {}

    inputs = observations.size
    if policy is None:
        policy = f"mlp:{_HIDDEN_UNITS}" if inputs <= _MOST_INPUTS_FOR_HIDDEN_LAYER else "linear"
    _, widths = kind_and_widths(policy)
    units = max(widths, default=0)
    search: dict[str, Any] = {
        "policy": policy,
        "optimizer.population": _population(inputs, units),
        "optimizer.sigma": _sigma(inputs, units, policy_spec.action_space),
        "optimizer.sigma_learning_rate": 0,
        "optimizer.mirrored": True,
        "rollout.shared_seed": True,
    }
    if inputs > _MOST_INPUTS_FOR_HIDDEN_LAYER:
        search["filter.clip"] = 5  # Among so many inputs, some are nearly always zero.
    if inputs > _FEW_INPUTS and env_info.step_limit:  # A gait shows early, and short episodes give more generations.
        search["rollout.first_max_steps"] = max(_FIRST_MAX_STEPS, env_info.step_limit // 5)
        search["rollout.growth_steps"] = _GROWTH_STEPS
    return {"algorithm": "snes", "timesteps": _timesteps(env_info, inputs), "with": {"snes": search}}


def _timesteps(env_info: EnvInfo, inputs: int) -> int:
    is_compiled = env_info.fallback_reason is None
    if is_compiled:
        return 10_000_000
    return 2_000_000 if inputs <= _FEW_INPUTS else 4_000_000


def _population(inputs: int, units: int) -> int:
    if inputs > _MOST_INPUTS_FOR_HIDDEN_LAYER or units > _HIDDEN_UNITS:
        return 64
    return 32 if inputs <= _FEW_INPUTS else 48


def _sigma(inputs: int, units: int, action_space: Space) -> float:
    """The noise of all inputs adds up in an action. A discrete action changes only if that noise is large."""
    sigma = _SIGMA_TIMES_INPUTS / inputs
    if not any(isinstance(leaf.space, spaces.Box) for leaf in leaves(action_space, "action")):
        sigma *= 1.5
    largest = _LARGEST_SIGMA
    if units > _HIDDEN_UNITS:  # They are the inputs of the next layer.
        largest *= _HIDDEN_UNITS / units
    return float(f"{min(sigma, largest):.2g}")
