"""Collecting real observations from an environment, through whichever runner it has."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.filter import FilterSettings
from es_engine.policies.networks import ExternalForward, Floats, Network
from es_engine.policies.observations import ObservationCodec, Writer
from es_engine.policies.policy import Policy
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.runners.base import EndEpisode, RunnerSpec, episode_table
from es_engine.rollouts.runners.choice import RUNNERS


def collect_observations(
    runner_spec: RunnerSpec, env_info: EnvInfo, policies: PolicySet, name: str, count: int, every: int = 1
) -> list[Array]:
    """Run the policies, and return up to `count` observations of the policy `name`. One in `every` is kept.

    Each is a flat vector, as the network's input is before the filter. The episodes have the seeds 0, 1 and so on.
    """
    architectures = env_info.architectures_for(policies)
    codec = _CollectingCodec(architectures[name].observations, count, every)
    architectures[name] = dataclasses.replace(architectures[name], observations=codec)
    runner = RUNNERS[env_info.runner](dataclasses.replace(runner_spec, architectures=architectures))

    options = EpisodeOptions(policies.filters, runner_spec.settings.limit(env_info.step_limit))
    most_episodes = count * every  # This is enough even if each episode gives only one observation.
    episodes = episode_table(rows=0, seeds=np.arange(most_episodes))
    with contextlib.suppress(EndEpisode):
        runner.run(policies.weights[None], episodes, options)
    if not codec.collected:
        raise UsageError(f"{runner_spec.env_factory.name} gave no finite observation in {most_episodes:,} episodes")
    return codec.collected


def random_policies(policies: PolicySet, rng: np.random.Generator) -> PolicySet:
    """Policies for the same spaces that ignore their observations and act at random."""
    result = {}
    for name, policy in policies.items():
        network = _RandomNetwork("random", (), policy.architecture.actions.outputs, rng)
        architecture = dataclasses.replace(policy.architecture, network=network, filter=FilterSettings(enabled=False))
        result[name] = Policy(architecture, weights=[])
    return PolicySet(result)


class _CollectingCodec(ObservationCodec):
    """A codec that keeps copies of the finite observations that it writes."""

    def __init__(self, codec: ObservationCodec, count: int, every: int) -> None:
        super().__init__(codec.space)
        self.collected: list[Array] = []
        self._count = count
        self._every = every
        self._seen = 0

    def writer(self, vector: Array) -> Writer:
        write = super().writer(vector)

        def write_and_collect(observation: Any) -> None:
            write(observation)
            for row in np.atleast_2d(vector):  # A vector environment writes a row for each slot.
                self._collect(row)

        return write_and_collect

    def _collect(self, row: Array) -> None:
        if np.isfinite(row).all():
            if self._seen % self._every == 0:
                self.collected.append(row.copy())
            self._seen += 1
        if len(self.collected) == self._count:
            raise EndEpisode


@dataclasses.dataclass(frozen=True, eq=False)
class _RandomNetwork(Network, ExternalForward):
    """A network without weights, whose outputs are uniform between -1 and 1."""

    outputs: int
    rng: np.random.Generator

    def external_forward(self) -> ExternalForward:
        return self

    def __call__(self, inputs: Floats) -> Floats:
        return self.rng.uniform(-1, 1, self.outputs).astype(np.float32)
