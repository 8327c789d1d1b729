"""Every setting of a run, with its type, range and default."""

import dataclasses
import functools
import re
import typing
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Interval

from es_engine.errors import UsageError, unknown
from es_engine.optimizers.restarts import RestartSettings
from es_engine.policies.actions import ActionSettings
from es_engine.policies.filter import FilterSettings
from es_engine.policies.networks import NetworkSettings
from es_engine.quantities import count, duration
from es_engine.rollouts.settings import RolloutSettings
from es_engine.rollouts.simd.choice import Physics
from es_engine.storage import Tree

Flat = dict[str, Any]  # settings by dotted key, such as "rollout.max_steps"
Total = Annotated[int, Interval(ge=1, le=10**18)]

STOPS = ("generations", "timesteps", "target_return")
MUTABLE_ON_RESUME = frozenset(
    {*STOPS, "eval_every", "eval_episodes", "checkpoint_every", "tensorboard", "rollout.on_error", "rollout.timeout"}
)
"""The settings that cannot change the weights, and so may be given anew on a resume."""

OPEN_TABLES = ("env_args", "agents", "optimizer")  # their keys belong to the environment and the algorithm
_DURATIONS = ("checkpoint_every", "rollout.timeout")


@dataclass(frozen=True)
class Settings:
    """docs/configuration.md says what each means."""

    env: str = "CartPole-v1"
    algorithm: str = "openai"
    preset: str = "default"
    policy: str = "linear"
    warm_start: str = ""
    seed: Annotated[int, Interval(ge=0, le=2**63 - 1)] = 0
    generations: Total | None = None
    timesteps: Total | None = None
    target_return: Annotated[float, Interval(ge=-1e300, le=1e300)] | None = None
    eval_every: Annotated[int, Interval(ge=0, le=10**18)] | Literal["auto"] = "auto"
    eval_episodes: Annotated[int, Interval(ge=1, le=1_000_000)] = 10
    checkpoint_every: Annotated[float, Ge(0)] = 60.0
    tensorboard: bool = False
    compile: bool = True
    physics: Physics = "auto"
    wrappers: tuple[dict[str, Any], ...] = ()
    env_args: dict[str, Any] = field(default_factory=dict)
    agents: dict[str, Any] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    actions: ActionSettings = field(default_factory=ActionSettings)
    filter: FilterSettings = field(default_factory=FilterSettings)
    rollout: RolloutSettings = field(default_factory=RolloutSettings)
    restart: RestartSettings = field(default_factory=RestartSettings)

    def __post_init__(self) -> None:
        if self.target_return is not None and self.eval_every == 0:
            raise UsageError("target_return applies to eval_return, and eval_every is 0; turn evaluation on")

    def tree(self) -> Tree:
        return {key: value for key, value in dataclasses.asdict(self).items() if value is not None}

    def flat(self) -> Flat:
        return flatten(self.tree())


TABLES = {each.name: each.type for each in dataclasses.fields(Settings) if dataclasses.is_dataclass(each.type)}
TYPES: dict[str, Any] = {
    prefix + name: kind
    for prefix, table in [("", Settings), *((f"{name}.", table) for name, table in TABLES.items())]
    for name, kind in typing.get_type_hints(table).items()
    if prefix or name not in (*TABLES, *OPEN_TABLES)
}


def setting_named(name: str) -> str | None:
    """The key that is `name` or ends in it: `rollout.max_steps` for `max-steps`."""
    name = name.lower().replace("-", "_")
    return next((key for key in TYPES if name in (key, key.partition(".")[2])), None)


def flatten(tree: Tree) -> Flat:
    """A tree that is known to be valid, by dotted key."""
    flat: Flat = {}
    for key, value in tree.items():
        is_table = key in TABLES or key in OPEN_TABLES
        flat.update({f"{key}.{name}": each for name, each in value.items()} if is_table else {key: value})
    return flat


def validate(flat: Flat) -> Settings:
    """Settings from known keys, or one error for the first value that cannot be."""
    import pydantic

    tree: Tree = {}
    for key, value in flat.items():
        table, _, name = key.partition(".")
        (tree.setdefault(table, {}) if name else tree)[name or key] = _as_typed(key, value)
    try:
        settings: Settings = _adapter().validate_python(tree)
    except pydantic.ValidationError as invalid:
        first = invalid.errors()[0]
        if isinstance(own := first.get("ctx", {}).get("error"), UsageError):
            raise own from None
        place = ".".join(map(str, first["loc"][:2]))
        key = place if place in TYPES else str(first["loc"][0])
        if typing.get_origin(TYPES[key]) is Literal:
            raise unknown(key, flat[key], typing.get_args(TYPES[key])) from None
        expected = first["msg"].partition(", ")[0].replace("Input should be", "must be").replace("a valid ", "a ")
        expected = re.sub(r"\d{20,}", lambda digits: f"{float(digits[0]):g}", expected)
        expected = "must be a list of two numbers" if key == "rollout.reward_clip" else expected
        raise UsageError(f"{key} {expected.replace('a integer', 'a whole number')}, got {flat[key]!r:.200}") from None
    return settings


@functools.cache
def _adapter() -> Any:
    import pydantic

    return pydantic.TypeAdapter(Settings)


def _as_typed(key: str, value: Any) -> Any:
    """Accept the other ways in which people write a value."""
    if key not in TYPES:
        return count(value) if key.startswith("optimizer.") and isinstance(value, str) else value
    kind = TYPES[key]
    if isinstance(value, bool) and kind is not bool:
        raise UsageError(f"{key} is not a switch, got {str(value).lower()}")
    if key in _DURATIONS:
        return duration(key, value)
    if key == "wrappers":
        return [_wrapper(each) for each in (value if isinstance(value, list | tuple) else [value])]
    if key == "rollout.reward_clip" and isinstance(value, int | float):
        return -value, value
    return count(value.strip().lower()) if isinstance(value, str) and kind not in (str, bool) else value


def _wrapper(given: Any) -> dict[str, Any]:
    wrapper = given if isinstance(given, dict) else {"name": given}
    if not isinstance(wrapper.get("name"), str):
        raise UsageError(f'a wrapper is a name, or a table such as {{name = "ClipAction"}}, got {given!r:.200}')
    return wrapper
