"""`Sampler`: batches of transitions from a policy, on one rank or many."""

import atexit
import contextlib
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from es_engine import validation
from es_engine.cluster import open_pool
from es_engine.errors import EngineError, UsageError
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.policies.policy import Policy
from es_engine.policies.policy_set import DEFAULT_POLICY, PolicySet
from es_engine.references import reference_to
from es_engine.rl.sampling.background import Background
from es_engine.rl.sampling.base import Hook, SamplerBase, flag
from es_engine.rl.sampling.job import Cursor, SampleResult, SamplingJob, check_steppable, share_of, shortfall
from es_engine.rollouts.envs.factory import EnvFactory, registered_id
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.inspection import inspect_env
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.seeds import Purpose, keys
from es_engine.rollouts.settings import RolloutSettings
from es_engine.rollouts.worker import RolloutWorker

_ENDLESS = 10**15


class Sampler(SamplerBase):
    """Collects batches of transitions. docs/sampling.md describes the keywords. Close it, or use it in `with`.

    Under `mpirun` every rank makes it. The other ranks work inside that call until the master closes its sampler, and
    then find `is_master` false.
    """

    def __init__(
        self,
        env: Any,
        policy: Any = "mlp:64,64",
        *,
        steps: int = 1000,
        whole_episodes: bool = False,
        envs: int = 1,
        horizon: int | None = None,
        soft_horizon: bool = False,
        explore: bool = True,
        deviation: Any = 0.5,
        reward_clip: Any = None,
        reward_filter: bool = False,
        postprocess: Hook | Mapping[str, Hook] | None = None,
        agents: Mapping[str, str] | None = None,
        env_args: Mapping[str, Any] | None = None,
        background: int = 0,
        seed: int = 0,
        workers: int | None = None,
        comm: Any = None,
    ) -> None:
        self._envs = validation.whole("envs", envs, 1, 100_000)
        self._steps = share_of(validation.whole("steps", steps, 1, 10**9), self._envs)
        self._whole, self._seed = flag("whole_episodes", whole_episodes), validation.whole("seed", seed, 0, 2**63 - 1)
        horizon = 0 if horizon is None else validation.whole("horizon", horizon, 1, _ENDLESS)
        if flag("soft_horizon", soft_horizon) and not horizon:
            raise UsageError("soft_horizon needs a horizon: the steps after which a new episode begins")
        ahead = validation.whole("background", int(background) if isinstance(background, bool) else background, 0, 1000)
        self._cursors = [Cursor()] * self._envs
        self._background: Background[list[SampleResult]] | None = None
        self._closed, self._open = True, contextlib.ExitStack()
        with contextlib.ExitStack() as stack:
            self._pool = stack.enter_context(open_pool(workers, comm))
            self.is_master = self._pool.is_master
            if not self.is_master:
                self._pool.serve()
                return
            env_factory = _source(env, _table("env_args", env_args), _table("agents", agents) or _own_agents(policy))
            check_steppable(env_factory.name, found := inspect_env(env_factory))
            policies = _policies(policy, found, self._seed)
            named = any(role.agents for role in found.policy_specs.values())
            super().__init__(policies, named, explore, deviation, reward_clip, reward_filter, postprocess)
            cast = {
                name: replace(policies[name].architecture, agents=role.agents)
                for name, role in found.policy_specs.items()
            }
            self._setup = RunnerSpec(
                env_factory, cast, RolloutSettings(max_steps=_ENDLESS if soft_horizon else horizon)
            )
            self._limit = self._setup.settings.limit(found.step_limit)
            self._soft_horizon = horizon if soft_horizon else math.inf
            self._pool.install(RolloutWorker(self._setup))
            if ahead:
                self._background = Background(self._collect, ahead)
                stack.callback(self._background.close)
            if ahead or self._pool.size > 1:  # other ranks would wait for a master that never closed its pool
                atexit.register(self.close)
                stack.callback(atexit.unregister, self.close)
            self._closed, self._open = False, stack.pop_all()

    def sample(self) -> Any:
        """The next `Batch`, or for a PettingZoo environment a dict with one for each policy."""
        if self._closed:
            raise UsageError("this sampler is closed" if self.is_master else "only the master samples; check is_master")
        if not self._waiting:
            self._waiting += self._background.take() if self._background else self._collect()
        return self._deliver()

    def close(self) -> None:
        self._closed = True
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._closed = True
        self._open.__exit__(*error)

    def _collect(self) -> list[SampleResult]:
        plan = MatrixPlan(np.concatenate([policy.weights for policy in self._policies.values()])[None])
        job = SamplingJob(
            plan, self._conditions(self._limit), self._explorations(), self._envs, self._steps, self._seed
        )
        job = replace(job, whole=self._whole, soft_horizon=self._soft_horizon, cursors=self._cursors)
        parts = job.map(self._pool, self._setup)
        self._cursors = [part.cursor for part in parts]
        for part in parts:
            if part.steps < self._steps:
                raise EngineError(shortfall(part.results))
        return parts


def _table(name: str, given: Any) -> dict[str, Any]:
    if not (given is None or isinstance(given, Mapping)):
        raise UsageError(f"{name} must be a dict, got {validation.shown(given)}")
    return dict(given or {})


def _source(env: Any, arguments: dict[str, Any], agents: dict[str, str]) -> EnvFactory:
    if not (isinstance(env, str) or callable(env)):
        raise UsageError(
            "env must be a name, or a function that makes the environment, as each of `envs` needs its own; "
            f"got a {type(env).__name__}"
        )
    name = reference_to(env) if callable(env) else env if ":" in env else registered_id(env)
    return EnvFactory(name, arguments, (), env if callable(env) else None, (os.getcwd(),), agents)


def _own_agents(policy: Any) -> dict[str, str]:
    members = policy.items() if isinstance(policy, PolicySet) else ()
    return {agent: name for name, member in members for agent in member.architecture.agents}


def _policies(given: Any, found: EnvInfo, seed: int) -> dict[str, Policy]:
    """A policy for each role, in the order of the roles."""
    if not isinstance(given, Mapping):
        given = (
            dict.fromkeys(found.policy_specs, given)
            if isinstance(given, str) or len(found.policy_specs) == 1
            else {DEFAULT_POLICY: given}
        )
    if set(given) != set(found.policy_specs):
        raise UsageError(
            f"the environment needs the policies {list(found.policy_specs)}, got {list(given)}; "
            "give a dict of those, or map the agents to yours with `agents`"
        )
    policies = {}
    for (name, role), key in zip(
        found.policy_specs.items(), keys(seed, Purpose.WEIGHTS, 0, range(len(given))), strict=True
    ):
        policy = given[name]
        if isinstance(policy, str):
            policy = Policy.new(role.observation_space, role.action_space, policy, int(key))
        if not isinstance(policy, Policy):
            raise UsageError(f"policy must be an es.Policy or a name such as mlp:64,64, got {validation.shown(policy)}")
        for kind in ("observation_space", "action_space"):
            if (needed := getattr(role, kind)) != (own := getattr(policy, kind)):
                raise UsageError(f"the {kind} of the environment is {needed}, and the policy's is {own}")
        policies[name] = policy
    return policies
