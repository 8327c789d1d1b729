"""The runner that keeps the transitions, of a Gymnasium or a PettingZoo environment, and can pause in an episode."""

import copy
import math
import pickle
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.policies.agent_actors import AgentActors
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.collector import AgentState, TrajectoryCollector
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.envs.factory import begin_episode, has_agents
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec, SerialRunner, Weights
from es_engine.rollouts.runners.pettingzoo_env import EpisodeRewards, score, take_step

_ALONE = ""  # the id of a Gymnasium environment's one agent


@dataclass
class EpisodeState:
    """All that has happened in an environment since its reset, as far as another rank needs it to take over."""

    seed: int
    noise_key: int
    steps: int = 0
    traces: dict[str, AgentState] = field(default_factory=dict)
    earnings: EpisodeRewards = field(default_factory=EpisodeRewards)
    history: tuple[tuple[str, list[bytes]], ...] = ()  # for each leg: a name for where it led, and its actions

    def copy(self) -> "EpisodeState":
        earnings = EpisodeRewards([*self.earnings.rewards], {**self.earnings.by_policy})
        return replace(self, traces=copy.deepcopy(self.traces), earnings=earnings)


@dataclass
class Fragment:
    """The part of one episode that is run at once. The runner fills in the second half."""

    course: EpisodeState
    explorations: tuple[Exploration, ...]
    episode_id: int
    unroll_ids: range  # of which it takes the first few
    most_steps: float
    soft_horizon: float
    travels: bool  # another rank may run the next leg

    unrolls: list[tuple[int, Batch]] = field(default_factory=list)  # each with the number of its policy
    steps: int = 0
    ends_episode: bool = False
    ends_course: bool = False


class _Solo:
    """A Gymnasium environment that steps as a PettingZoo one."""

    agents = (_ALONE,)

    def __init__(self, env: Any) -> None:
        self._env = env

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, _ = self._env.step(actions[_ALONE])
        return {_ALONE: observation}, {_ALONE: reward}, {_ALONE: terminated}, {_ALONE: truncated}, None


class SamplingRunner(SerialRunner):
    name = "sampling"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        self._several, self._robot = has_agents(self.env), mujoco_library.is_robot(self.env)
        members = {
            name: replace(each, agents=each.agents or (_ALONE,)) for name, each in runner_spec.architectures.items()
        }
        self._cast = AgentActors(members, TrajectoryCollector)
        for index, agent in enumerate(self.env.possible_agents if self._several else ()):
            self._cast[agent].agent_index = index
        self._position: str | None = None  # the name, in a course's history, of the environment's state
        self._observations: Mapping[Any, Any] = {}

    def blanks(self) -> list[Batch]:
        """For each policy, its columns without rows."""
        return list({policy: self._cast[agent].blank for agent, policy in self._cast.policy_of.items()}.values())

    def stands_at(self, course: EpisodeState) -> bool:
        return bool(course.history) and course.history[-1][0] == self._position

    def play(self, weights: Weights, leg: Fragment, options: EpisodeOptions) -> EpisodeResults:
        """The outcome is that of the episode so far, with the moments of this leg."""
        self._leg = leg
        return self.run(weights[None], np.array([[0, leg.course.seed, leg.course.noise_key]]), options)

    def episode(
        self, weights: Weights, seed: int, noise_key: int, options: EpisodeOptions, results: EpisodeResults, row: int
    ) -> None:
        env, course = self.env if self._several else _Solo(self.env), self._leg.course
        self._cast.load(weights, options.filters, 0.0, 0)
        try:
            self._arrive(env, course)
            self._go_on(env, self._leg, options)
            unstable = self._robot and mujoco_library.was_unstable(self.env)
        except Exception as error:
            if not (self._robot and mujoco_library.is_fatal(error)):
                raise
            unstable = True
        score(self._cast, course.earnings, options, results, row, unstable)

    def _arrive(self, env: Any, course: EpisodeState) -> None:
        """Bring the environment to where the course stands, by repeating the actions that it has not seen."""
        names = [name for name, _ in course.history]
        known = names.index(self._position) + 1 if self._position in names else 0
        self._position = None
        if not known:
            first = begin_episode(self.env, course.seed, self.runner_spec.env_factory.name)
            self._observations = first if self._several else {_ALONE: first}
        for _, actions in course.history[known:]:
            for packed in actions:
                self._observations = env.step(pickle.loads(packed))[0]
        for agent, observation in self._observations.items() if known < len(names) else ():
            trace = course.traces.get(str(agent))
            if trace and trace.seen is not None and (self._cast[agent].see(observation) != trace.seen).any():
                raise UsageError(
                    f"{self.runner_spec.env_factory.name} does not repeat an episode from its seed and actions, so no other rank "
                    "can take one over; sample whole episodes without a soft horizon, or on one rank"
                )

    def _go_on(self, env: Any, leg: Fragment, options: EpisodeOptions) -> None:
        course, rewards, acting, taken = leg.course, leg.course.earnings.rewards, {}, []
        leg.ends_course = not env.agents
        while not leg.ends_course and leg.steps < leg.most_steps and len(rewards) < leg.soft_horizon:
            actions = {}
            for agent in filter(self._observations.__contains__, env.agents):
                if agent not in acting:
                    acting[agent] = self._enter(leg, str(agent))
                actions[agent] = acting[agent].act(self._observations[agent])
                if actions[agent] is None:
                    return
            if leg.travels:
                taken.append(pickle.dumps(actions))
            self._observations, paid, terminated, truncated, over = take_step(env, self._cast, actions, course.earnings)
            leg.steps, course.steps = leg.steps + 1, course.steps + 1
            leg.ends_course, agents = over or course.steps >= options.limit, env.agents
            for agent, tracker in list(acting.items()):
                tracker.pay(paid.get(str(agent), 0.0))
                ended, cut = bool(terminated.get(agent)), bool(truncated.get(agent))
                if leg.ends_course or ended or cut or agent not in agents:
                    self._leave(leg, agent, options, ended, cut or not ended)
                    del acting[agent], course.traces[str(agent)]
        for agent in acting:
            self._leave(leg, agent, options, False, False)
        leg.ends_episode = leg.ends_course or len(rewards) >= leg.soft_horizon
        if not leg.ends_course:
            self._position = uuid.uuid4().hex
            course.history = (*(course.history if leg.travels else ()), (self._position, taken))

    def _enter(self, leg: Fragment, agent: str) -> TrajectoryCollector:
        tracker, course = self._cast[agent], leg.course
        if agent not in course.traces:  # the step tells apart the lives of an agent that comes back
            course.traces[agent] = tracker.new_trace(course.noise_key + course.steps)
        tracker.follow(leg.explorations[self._cast.policy_of[agent]], course.traces[agent])
        return tracker

    def _leave(self, leg: Fragment, agent: Any, options: EpisodeOptions, terminated: bool, truncated: bool) -> None:
        ids = leg.episode_id, leg.unroll_ids[len(leg.unrolls)]
        batch = self._cast[agent].unroll(self._observations.get(agent), terminated, truncated, *ids)
        if options.shift or options.clip != (-math.inf, math.inf):
            batch["reward"] = batch["reward"].clip(*options.clip) - options.shift
        leg.unrolls.append((self._cast.policy_of[str(agent)], batch))
