"""The runner that keeps the transitions, of a Gymnasium or a PettingZoo environment, and can pause in an episode."""

import copy
import math
import pickle
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.policies.team import weight_slices
from es_engine.rollouts import simulator
from es_engine.rollouts.environments import as_number, begin_episode, has_agents
from es_engine.rollouts.old_gym import old_style
from es_engine.rollouts.outcomes import Conditions, Outcomes
from es_engine.rollouts.runner import SerialRunner, Setup, Weights
from es_engine.rollouts.sampling.batch import Batch
from es_engine.rollouts.sampling.exploration import Exploration
from es_engine.rollouts.sampling.tracker import Trace, Tracker
from es_native.lanes import Failure
from es_native.moments import merge_moments

_ALONE = ""  # the id of a Gymnasium environment's one agent


@dataclass
class Course:
    """All that has happened in an environment since its reset, as far as another rank needs it to take over."""

    seed: int
    noise_key: int
    steps: int = 0
    traces: dict[str, Trace] = field(default_factory=dict)
    rewards: list[float] = field(default_factory=list)  # of the episode so far, summed over the agents
    by_policy: dict[int, float] = field(default_factory=dict)  # their total
    history: tuple[tuple[str, list[bytes]], ...] = ()  # for each leg: a name for where it led, and its actions

    def copy(self) -> "Course":
        return replace(self, traces=copy.deepcopy(self.traces), rewards=[*self.rewards], by_policy={**self.by_policy})


@dataclass
class Leg:
    """The part of one episode that is run at once. The runner fills in the second half."""

    course: Course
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


class SamplingRunner(SerialRunner):
    name = "sampling"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._several, self._robot = has_agents(self.env), simulator.is_robot(self.env)
        members = list(setup.architectures.values())
        owner = {agent: policy for policy, member in enumerate(members) for agent in member.agents or [_ALONE]}
        agents = list(map(str, self.env.possible_agents)) if self._several else [_ALONE]
        self._policy_of = {agent: owner[agent] for agent in agents}
        self._trackers = {agent: Tracker(members[owner[agent]], index) for index, agent in enumerate(agents)}
        self._slices = weight_slices(setup.architectures)
        self._position: str | None = None  # the name, in a course's history, of the environment's state
        self._observations: dict[Any, Any] = {}

    def blanks(self) -> list[Batch]:
        """For each policy, its columns without rows."""
        trackers = {policy: self._trackers[agent] for agent, policy in self._policy_of.items()}
        return [trackers[policy].blank for policy in sorted(trackers)]

    def stands_at(self, course: Course) -> bool:
        return bool(course.history) and course.history[-1][0] == self._position

    def play(self, weights: Weights, leg: Leg, conditions: Conditions) -> Outcomes:
        """The outcome is that of the episode so far, with the moments of this leg."""
        self._leg = leg
        return self.run(weights[None], np.array([[0, leg.course.seed, leg.course.noise_key]]), conditions)

    def episode(
        self, weights: Weights, seed: int, noise_key: int, conditions: Conditions, outcomes: Outcomes, row: int
    ) -> None:
        course, trackers = self._leg.course, self._trackers
        for agent, policy in self._policy_of.items():
            trackers[agent].load(weights[self._slices[policy]], conditions.filters[policy], 0.0, 0)
        try:
            self._arrive(course)
            self._go_on(self._leg, conditions)
            unstable = self._robot and simulator.was_unstable(self.env)
        except Exception as error:
            if "(expected 5, got 4)" in str(error):
                raise old_style(self.setup.source.name) from error
            if not (self._robot and simulator.is_fatal(error)):
                raise
            unstable = True
        blind = any(tracker.failed for tracker in trackers.values())
        outcomes.score(row, course.rewards, conditions, Failure.UNSTABLE if unstable else Failure.OBSERVATION * blind)
        if len(self._slices) > 1:
            outcomes.policy_returns[row] = [course.by_policy.get(policy, 0.0) for policy in range(len(self._slices))]
        for agent, policy in self._policy_of.items():
            merge_moments(outcomes.moments[policy][row], trackers[agent].moments[None])

    def _arrive(self, course: Course) -> None:
        """Bring the environment to where the course stands, by repeating the actions that it has not seen."""
        names = [name for name, _ in course.history]
        known = names.index(self._position) + 1 if self._position in names else 0
        self._position = None
        if not known:
            first = begin_episode(self.env, course.seed, self.setup.source.name)
            self._observations = first if self._several else {_ALONE: first}
        for _, actions in course.history[known:]:
            for packed in actions:
                self._step(pickle.loads(packed))
        for agent, observation in self._observations.items() if known < len(names) else ():
            trace = course.traces.get(str(agent))
            if trace and trace.seen is not None and (self._trackers[str(agent)].see(observation) != trace.seen).any():
                raise UsageError(
                    f"{self.setup.source.name} does not repeat an episode from its seed and actions, so no other rank "
                    "can take one over; sample whole episodes without a soft horizon, or on one rank"
                )

    def _go_on(self, leg: Leg, conditions: Conditions) -> None:
        course, acting, taken = leg.course, {}, []
        leg.ends_course = not self._agents()
        while not leg.ends_course and leg.steps < leg.most_steps and len(course.rewards) < leg.soft_horizon:
            actions = {}
            for agent in self._agents():
                if agent in self._observations:
                    if agent not in acting:
                        acting[agent] = self._enter(leg, str(agent))
                    actions[agent] = acting[agent].act(self._observations[agent])
                    if actions[agent] is None:
                        return
            if leg.travels:
                taken.append(pickle.dumps(actions))
            paid, terminated, truncated = self._step(actions)
            leg.steps, course.steps = leg.steps + 1, course.steps + 1
            self._pay(course, paid)
            agents = self._agents()
            done = [agent for agent in agents if terminated.get(agent) or truncated.get(agent)]
            leg.ends_course = len(done) == len(agents) or course.steps >= conditions.limit
            for agent in [each for each in acting if leg.ends_course or each in done or each not in agents]:
                ended = bool(terminated.get(agent))
                self._leave(leg, agent, conditions, ended, truncated.get(agent) or not ended)
                del acting[agent], course.traces[str(agent)]
        for agent in acting:
            self._leave(leg, agent, conditions, False, False)
        leg.ends_episode = leg.ends_course or len(course.rewards) >= leg.soft_horizon
        if not leg.ends_course:
            self._position = uuid.uuid4().hex
            course.history = (*(course.history if leg.travels else ()), (self._position, taken))

    def _agents(self) -> Any:
        return self.env.agents if self._several else (_ALONE,)

    def _step(self, actions: dict[Any, Any]) -> tuple[dict[Any, Any], ...]:
        if self._several:
            self._observations, paid, terminated, truncated, _ = self.env.step(actions)
            return paid, terminated, truncated
        self._observations[_ALONE], reward, terminated, truncated, _ = self.env.step(actions[_ALONE])
        return {_ALONE: reward}, {_ALONE: terminated}, {_ALONE: truncated}

    def _pay(self, course: Course, paid: dict[Any, Any]) -> None:
        rewards = {str(agent): as_number(reward) for agent, reward in paid.items()}
        course.rewards.append(0.0)
        for agent, policy in self._policy_of.items():
            reward = rewards.get(agent, 0.0)
            course.rewards[-1] += reward
            course.by_policy[policy] = course.by_policy.get(policy, 0.0) + reward
            if self._trackers[agent].alive:
                self._trackers[agent].pay(reward)

    def _enter(self, leg: Leg, agent: str) -> Tracker:
        if agent not in self._trackers:
            raise UsageError(f"the environment has an agent {agent!r} that is not among its possible_agents")
        tracker, course = self._trackers[agent], leg.course
        if agent not in course.traces:  # the step tells apart the lives of an agent that comes back
            course.traces[agent] = tracker.new_trace(course.noise_key + course.steps)
        tracker.follow(leg.explorations[self._policy_of[agent]], course.traces[agent])
        return tracker

    def _leave(self, leg: Leg, agent: Any, conditions: Conditions, terminated: bool, truncated: bool) -> None:
        ids = leg.episode_id, leg.unroll_ids[len(leg.unrolls)]
        batch = self._trackers[str(agent)].unroll(self._observations.get(agent), terminated, truncated, *ids)
        if conditions.shift or conditions.clip != (-math.inf, math.inf):
            batch["reward"] = batch["reward"].clip(*conditions.clip) - conditions.shift
        leg.unrolls.append((self._policy_of[str(agent)], batch))
