"""The runner that keeps the transitions of a Gymnasium or PettingZoo environment, and can pause in an episode.

A paused episode can go on in another process. An environment cannot be sent there, so its seed and its actions are
sent, and the other process replays them.
"""

import copy
import pickle
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from es_engine.errors import UsageError
from es_engine.policies.agent_actors import AgentActors
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.collector import AgentState, TrajectoryCollector
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rollouts.envs.interface import begin_episode
from es_engine.rollouts.envs.mujoco_faults import FaultGuard
from es_engine.rollouts.envs.properties import has_agents
from es_engine.rollouts.envs.step_checks import check_by_agent
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import EnvOwner, RunnerSpec, Weights
from es_engine.rollouts.runners.multi_agent import AgentsStep, EpisodeRewards, record_episode, step_agents
from es_engine.rollouts.settings import NO_CLIP

_ONLY_AGENT = ""  # the id that the one agent of a Gymnasium environment gets


class Pause(NamedTuple):
    """A point at which an episode was paused."""

    id: str  # A runner compares it with its own last pause, to know whether its environment is at this point.
    actions: list[bytes]  # pickled, for each step since the pause before; empty if the episode stays in one process


@dataclass
class EpisodeState:
    """What has happened in an environment since its reset, as far as a worker needs it to go on."""

    seed: int
    noise_key: int
    steps: int = 0
    agents: dict[str, AgentState] = field(default_factory=dict)  # those that are in the episode now
    rewards: EpisodeRewards = field(default_factory=EpisodeRewards)
    pauses: tuple[Pause, ...] = ()

    def copy(self) -> "EpisodeState":
        return replace(self, agents=copy.deepcopy(self.agents), rewards=self.rewards.copy())

    def restart_counts(self) -> None:
        """Begin a new episode at a soft horizon. The environment is not reset, and the agents keep their memory."""
        self.rewards = EpisodeRewards()
        for agent in self.agents.values():
            agent.step = 0


@dataclass(frozen=True, kw_only=True)
class FragmentRequest:
    """What the runner needs for one fragment: the part of an episode that it runs without a pause."""

    state: EpisodeState  # The runner updates it in place.
    weights: Weights
    options: EpisodeOptions
    explorations: tuple[Exploration, ...]  # one for each policy
    episode_id: int
    first_unroll_id: int
    unroll_id_stride: int
    most_steps: float  # of this fragment; it may be infinite
    soft_horizon: float  # the most steps of an episode before a new one begins without a reset; it may be infinite
    log_actions: bool  # whether another process may run the next fragment


class Unroll(NamedTuple):
    """The consecutive steps of one agent in a fragment."""

    policy: int  # the index of the agent's policy
    batch: Batch


@dataclass
class Fragment:
    """What the runner gives for one fragment."""

    results: EpisodeResults  # one row: the scores of the episode so far, and the moments of this fragment alone
    unrolls: list[Unroll] = field(default_factory=list)
    steps: int = 0
    ends_episode: bool = False  # This is also true at a soft horizon.
    needs_reset: bool = False  # The environment has ended, or has reached the step limit.


class _SingleAgentAdapter:
    """Gives a Gymnasium environment the `step` and the `agents` of a PettingZoo one."""

    agents = (_ONLY_AGENT,)

    def __init__(self, env: Any) -> None:
        self._env = env

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self._env.step(actions[_ONLY_AGENT])
        if observation is None:  # Among several agents, None would mean that this one has left.
            raise UsageError("the observation is None; see what step() returns")
        agent = _ONLY_AGENT
        return {agent: observation}, {agent: reward}, {agent: terminated}, {agent: truncated}, info


class SamplingRunner(EnvOwner):
    """Runs fragments of episodes, and returns their transitions."""

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        self._is_multi_agent = has_agents(self.env)
        architectures = {
            name: replace(architecture, agents=architecture.agents or (_ONLY_AGENT,))
            for name, architecture in runner_spec.architectures.items()
        }
        self._collectors = AgentActors(architectures, TrajectoryCollector)
        if self._is_multi_agent:
            for index, agent in enumerate(self.env.possible_agents):
                self._collectors[agent].agent_index = index
        self.empty_batches = [self._collectors[each.agents[0]].empty_batch for each in architectures.values()]
        """For each policy, a batch with all the columns and no rows."""

        self._pause_id: str | None = None  # where the environment is, or None if it is at no pause
        self._observations: Mapping[Any, Any] = {}  # the latest, by agent

    def is_paused_at(self, state: EpisodeState) -> bool:
        """Whether the environment can go on from this state without a replay."""
        return bool(state.pauses) and state.pauses[-1].id == self._pause_id

    def run_fragment(self, request: FragmentRequest) -> Fragment:
        fragment = Fragment(EpisodeResults.blank(1, request.options))
        try:
            self.attempt(request.state.seed, self._fill_fragment, request, fragment)
        except Exception as error:
            self.fail_episode(error, request.state.seed, fragment.results, row=0)
        return fragment

    def _fill_fragment(self, request: FragmentRequest, fragment: Fragment) -> None:
        env = self.env if self._is_multi_agent else _SingleAgentAdapter(self.env)
        options = request.options
        self._collectors.load(request.weights, options.filters, 0.0, 0)  # The kernel adds no noise: exploration does.
        with FaultGuard(self.env) as guard:
            self._go_to_last_pause(env, request.state)
            self._take_steps(env, request, fragment)
        record_episode(self._collectors, request.state.rewards, options, fragment.results, 0, guard.unstable)

    def _go_to_last_pause(self, env: Any, state: EpisodeState) -> None:
        """Reset the environment if it is not in this episode, and replay the actions that it has not seen."""
        pause_ids = [pause.id for pause in state.pauses]
        current_id = self._pause_id
        self._pause_id = None
        if current_id in pause_ids:
            missed = state.pauses[pause_ids.index(current_id) + 1 :]
        else:
            self._reset(state.seed)
            missed = state.pauses
        for pause in missed:
            for pickled in pause.actions:
                self._observations, *_ = env.step(pickle.loads(pickled))
        if missed:
            self._check_replay(state)

    def _reset(self, seed: int) -> None:
        first = begin_episode(self.env, seed, self.runner_spec.env_factory.name)
        if self._is_multi_agent:
            check_by_agent("observations", first, self._collectors.policy_of, expected=self.env.agents)
        self._observations = first if self._is_multi_agent else {_ONLY_AGENT: first}

    def _check_replay(self, state: EpisodeState) -> None:
        """Refuse an environment in which the replay led to other observations than the first time."""
        for agent, observation in self._observations.items():
            agent_state = state.agents.get(str(agent))
            if agent_state is None or agent_state.last_observation is None:
                continue
            if (self._collectors[agent].encode(observation) != agent_state.last_observation).any():
                raise UsageError(
                    f"{self.runner_spec.env_factory.name} does not repeat an episode from its seed and actions, so no "
                    "other rank can take one over; sample whole episodes without a soft horizon, or on one rank"
                )

    def _take_steps(self, env: Any, request: FragmentRequest, fragment: Fragment) -> None:
        """Step until the episode ends or the fragment is full."""
        state = request.state
        step_rewards = state.rewards.by_step
        active: dict[Any, TrajectoryCollector] = {}  # the agents that have an open unroll
        action_log = []
        fragment.needs_reset = not env.agents
        while not fragment.needs_reset:
            if fragment.steps >= request.most_steps or len(step_rewards) >= request.soft_horizon:
                break
            actions = self._choose_actions(env, request, active)
            if actions is None:
                return
            if request.log_actions:
                action_log.append(pickle.dumps(actions))  # The environment may change an action's array later.
            step = step_agents(env, self._collectors, actions, state.rewards)
            self._observations = step.observations
            fragment.steps += 1
            state.steps += 1
            fragment.needs_reset = step.all_done or state.steps >= request.options.limit
            self._pass_step_to_agents(step, env.agents, active, request, fragment)

        for agent in active:
            self._end_unroll(agent, request, fragment, terminated=False, truncated=False)
        fragment.ends_episode = fragment.needs_reset or len(step_rewards) >= request.soft_horizon
        if not fragment.needs_reset:
            self._pause(request, action_log)

    def _choose_actions(
        self, env: Any, request: FragmentRequest, active: dict[Any, TrajectoryCollector]
    ) -> dict[Any, Any] | None:
        """An action for each agent that has an observation, or None if one is not finite. New agents join `active`."""
        actions = {}
        for agent in env.agents:
            if agent not in self._observations:
                continue
            if agent not in active:
                active[agent] = self._begin_unroll(str(agent), request)
            action = active[agent].act(self._observations[agent])
            if action is None:
                return None
            actions[agent] = action
        return actions

    def _pass_step_to_agents(
        self,
        step: AgentsStep,
        remaining_agents: Any,
        active: dict[Any, TrajectoryCollector],
        request: FragmentRequest,
        fragment: Fragment,
    ) -> None:
        """Give each agent its reward. One that leaves the episode ends its unroll, and is removed from `active`."""
        for agent, collector in list(active.items()):
            collector.add_reward(step.rewards.get(str(agent), 0.0))
            terminated = step.terminated.get(agent, False)
            truncated = step.truncated.get(agent, False)
            if fragment.needs_reset or terminated or truncated or agent not in remaining_agents:
                # An agent that leaves without terminating was cut short.
                self._end_unroll(agent, request, fragment, terminated, truncated or not terminated)
                del active[agent]
                del request.state.agents[str(agent)]

    def _begin_unroll(self, agent: str, request: FragmentRequest) -> TrajectoryCollector:
        collector = self._collectors[agent]
        state = request.state
        if agent not in state.agents:
            # With the step in its key, an agent that leaves and comes back does not repeat its noise.
            state.agents[agent] = collector.new_state(state.noise_key + state.steps)
        exploration = request.explorations[self._collectors.policy_of[agent]]
        collector.begin_unroll(exploration, state.agents[agent])
        return collector

    def _end_unroll(
        self, agent: Any, request: FragmentRequest, fragment: Fragment, terminated: bool, truncated: bool
    ) -> None:
        batch = self._collectors[agent].end_unroll(
            self._observations.get(agent),
            terminated=terminated,
            truncated=truncated,
            episode_id=request.episode_id,
            unroll_id=request.first_unroll_id + len(fragment.unrolls) * request.unroll_id_stride,
        )
        options = request.options
        if options.shift or options.clip != NO_CLIP:
            batch["reward"] = batch["reward"].clip(*options.clip) - options.shift
        fragment.unrolls.append(Unroll(self._collectors.policy_of[str(agent)], batch))

    def _pause(self, request: FragmentRequest, action_log: list[bytes]) -> None:
        self._pause_id = uuid.uuid4().hex
        pause = Pause(self._pause_id, action_log)
        state = request.state
        # Only a replay needs the earlier pauses.
        state.pauses = (*state.pauses, pause) if request.log_actions else (pause,)
