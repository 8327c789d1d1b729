"""Every setting of a run, with its type, range, default and meaning.

A field's name is the name that users type and that config.toml stores, so it must never change.
"""

import dataclasses
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Interval

from es_engine.errors import UsageError
from es_engine.optimizers.abilities import LARGEST_OVERLAP
from es_engine.optimizers.restarts import RestartSettings
from es_engine.policies.actions import ActionSettings
from es_engine.policies.filter import FilterSettings
from es_engine.policies.networks import NetworkSettings
from es_engine.rollouts.settings import RolloutSettings
from es_engine.rollouts.simd.choice import Physics
from es_engine.storage import Tree
from es_engine.storage.tags import tagged
from es_engine.validation import field_annotations

Flat = dict[str, Any]
"""Settings by dotted key, such as "rollout.max_steps"."""

Total = Annotated[int, Interval(ge=1, le=10**18)]

OPTION = "optimizer."  # how the dotted key of an algorithm's option begins
LEARNER = "learners."  # and that of an entry in [learners]
STOPS = ("generations", "timesteps", "target_return")
"""The settings that end a run. The first one that is reached ends it."""

MUTABLE_ON_RESUME = frozenset(
    {
        *STOPS,
        "eval_every",
        "eval_episodes",
        "info",
        "checkpoint_every",
        "tensorboard",
        "rollout.on_error",
        "rollout.timeout",
    }
)
"""The settings that cannot change the weights, so a resumed run may be given new values for them."""

OPEN_TABLES = ("env_args", "agents", "optimizer", "learners")
"""The tables that take any key. The environment or the algorithm checks the keys later."""


@dataclass(frozen=True)
class Settings:
    """The complete and valid settings of one run."""

    env: str = "CartPole-v1"
    """A Gymnasium id, `module:id`, `module:factory` or `path/to/file.py:factory`."""
    algorithm: str = "openai"
    """The name of an evolution strategy or a gradient learner, or `module:Class` for your own optimizer."""
    preset: str = "default"
    """The named set of settings that fills in what you leave out, or `none`."""
    policy: str = "linear"
    """The network: `linear`, `mlp:64,64`, `gru:32`, `lstm:32`, `cnn`, or a model named by `keras:` or `torch:`."""
    warm_start: str = ""
    """A run folder or policy file whose policy the search starts from."""
    seed: Annotated[int, Interval(ge=0, le=2**63 - 1)] = 0
    """Decides everything that is random."""
    generations: Total | None = None
    """Stop when the run has this many generations in total."""
    timesteps: Total | None = None
    """Stop when the run has this many training steps in total."""
    target_return: Annotated[float, Interval(ge=-1e300, le=1e300)] | None = None
    """Stop when an evaluation's mean return reaches this value."""
    eval_every: Annotated[int, Interval(ge=0, le=10**18)] | Literal["auto"] = "auto"
    """Generations between evaluations. 0 turns evaluation off, and `auto` keeps it within a tenth of the steps."""
    eval_episodes: Annotated[int, Interval(ge=1, le=1_000_000)] = 10
    """Episodes in one evaluation."""
    info: tuple[str, ...] = ()
    """Keys of each step's `info` whose numbers the evaluations report."""
    checkpoint_every: Annotated[float, Ge(0)] = 60.0
    """Seconds between checkpoints."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard."""
    compile: bool = True
    """Train on the compiled task, if the environment has one."""
    physics: Physics = "auto"
    """The simulator for a MuJoCo task. `auto` takes `simd` where it can, and otherwise `mujoco`."""
    whitening: Annotated[float, Interval(ge=0, le=1e6)] = 0.0
    """The search moves the first layer less along directions in which the inputs have more than this variance."""
    overlap: Annotated[int, Interval(ge=0, le=LARGEST_OVERLAP)] = 0
    """So many later generations run beside the oldest one, so that no rank waits for the slowest episode."""
    wrappers: tuple[dict[str, Any], ...] = ()
    """Wrappers around the environment, innermost first. Each is a name, or a table of `name` and its arguments."""
    env_args: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the environment."""
    agents: dict[str, Any] = field(default_factory=dict)
    """In a PettingZoo environment, the name of the policy for an agent or a pattern of agents."""
    optimizer: dict[str, Any] = field(default_factory=dict)
    """The algorithm's options."""
    learners: dict[str, Any] = field(default_factory=dict)
    """For a policy's name, a gradient learner of its own with its options, or `frozen`."""
    network: NetworkSettings = field(default_factory=NetworkSettings)
    """The layers of the policy's network."""
    actions: ActionSettings = field(default_factory=ActionSettings)
    """How the network's outputs become an action."""
    filter: FilterSettings = field(default_factory=FilterSettings)
    """How observations are normalised."""
    rollout: RolloutSettings = field(default_factory=RolloutSettings)
    """How training episodes run, and how their rewards become a fitness."""
    restart: RestartSettings = field(default_factory=RestartSettings)
    """When a search that has stalled starts again."""

    def __post_init__(self) -> None:
        if self.target_return is not None and self.eval_every == 0:
            raise UsageError("target_return applies to eval_return, and eval_every is 0; turn evaluation on")
        if self.info and self.eval_every == 0:
            raise UsageError("info comes from the evaluations, and eval_every is 0; turn them on, or give --info ''")

    def tree(self) -> Tree:
        """The settings as nested dicts, as they are stored. Unset stops and an empty [learners] are left out."""
        tree = dataclasses.asdict(self)
        tree["learners"] = tree["learners"] or None
        tree["env_args"] = tagged(self.env_args)
        tree["wrappers"] = tuple(tagged(wrapper) for wrapper in self.wrappers)
        return {key: value for key, value in tree.items() if value is not None}

    def flat(self) -> Flat:
        return flatten(self.tree())


TABLES: dict[str, Any] = {
    name: annotation for name, annotation in field_annotations(Settings).items() if dataclasses.is_dataclass(annotation)
}
"""The dataclass of each table that has fixed keys, by the table's name."""


def is_table(key: str) -> bool:
    return key in TABLES or key in OPEN_TABLES


def flatten(tree: Mapping[str, Any]) -> Flat:
    """Nested settings by dotted key. It checks nothing; for what a user wrote, see `keys.dotted`."""
    flat: Flat = {}
    for key, value in tree.items():
        if is_table(key) and isinstance(value, Mapping):
            flat |= {f"{key}.{name}": entry for name, entry in value.items()}
        else:
            flat[key] = value
    return flat


def main_type(annotation: Any) -> Any:
    """Such as `int` for `Annotated[int, ...] | None`, and `tuple` for a pair."""
    origin = typing.get_origin(annotation)
    if origin is None:
        return annotation
    if origin in (tuple, typing.Literal):
        return origin
    return main_type(typing.get_args(annotation)[0])


def _annotations_by_key() -> Flat:
    top_level = {name: annotation for name, annotation in field_annotations(Settings).items() if not is_table(name)}
    tables = {name: field_annotations(table) for name, table in TABLES.items()}
    return flatten(top_level | tables)


TYPES = _annotations_by_key()
"""The annotation of each setting outside the open tables, by dotted key."""
