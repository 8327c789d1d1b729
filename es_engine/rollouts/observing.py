"""Collecting real observations, through whichever runner the environment has."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.policies.filter import FilterSettings
from es_engine.policies.networks import ExternalForward, Floats, Network
from es_engine.policies.observations import ObservationCodec, Writer
from es_engine.policies.policy import Policy
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.runners.choice import RUNNERS

Vector = NDArray[np.float64]


def watch(
    runner_spec: RunnerSpec, found: EnvInfo, policies: PolicySet, name: str, count: int, every: int = 1
) -> list[Vector]:
    """Let the team play until its policy `name` has seen `count` observations, counting one in `every`.

    They come as the codec lays them out, before the filter. The episodes have the seeds 0, 1 and so on.
    """
    seen: list[Vector] = []
    steps = 0

    def note(vector: Vector) -> None:
        nonlocal steps
        if np.isfinite(vector).all():
            if steps % every == 0:
                seen.append(vector.copy())
            steps += 1
        if len(seen) == count:
            raise _Enough

    architectures = {
        key: dataclasses.replace(policies[key].architecture, agents=found.policy_specs[key].agents) for key in policies
    }
    tapped = _Tapped(architectures[name].observations, note)
    architectures[name] = dataclasses.replace(architectures[name], observations=tapped)
    runner = RUNNERS[found.runner](dataclasses.replace(runner_spec, architectures=architectures))
    options = EpisodeOptions(policies.filters, runner_spec.settings.limit(found.step_limit))
    episodes = np.zeros((count * every, 3), np.int64)
    episodes[:, 1] = np.arange(len(episodes))
    with contextlib.closing(runner), contextlib.suppress(_Enough):
        runner.run(policies.weights[None], episodes, options)
    if not seen:
        raise UsageError(f"{runner_spec.env_factory.name} gave no finite observation in {len(episodes):,} episodes")
    return seen


def at_random(policies: PolicySet, rng: np.random.Generator) -> PolicySet:
    """A team for the same spaces that pays no heed to what it sees."""

    def random(policy: Policy) -> Policy:
        network = _Random("random", (), policy.architecture.actions.outputs, rng)
        return Policy(dataclasses.replace(policy.architecture, network=network, filter=FilterSettings(False)), [])

    return PolicySet({name: random(policy) for name, policy in policies.items()})


class _Enough(BaseException):  # not an Exception, which would count as the environment's
    pass


class _Tapped(ObservationCodec):
    def __init__(self, codec: ObservationCodec, note: Callable[[Vector], None]) -> None:
        super().__init__(codec.space)
        self._note = note

    def writer(self, vector: NDArray[Any]) -> Writer:
        write = super().writer(vector)

        def write_and_note(observation: Any) -> None:
            write(observation)
            for row in np.atleast_2d(vector):
                self._note(row)

        return write_and_note


@dataclasses.dataclass(frozen=True, eq=False)
class _Random(Network, ExternalForward):
    outputs: int
    rng: np.random.Generator

    def external_forward(self) -> ExternalForward:
        return self

    def __call__(self, inputs: Floats) -> Floats:
        return self.rng.uniform(-1, 1, self.outputs).astype(np.float32)


collect_observations = watch
random_policies = at_random
