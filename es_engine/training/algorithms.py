"""What `--algorithm` may name: an ask/tell optimizer, or a gradient learner.

The learners are in `es_engine.rl`, which lies above this package. They are known here only by name, and one is imported
only when a run asks for it.
"""

import pkgutil
from dataclasses import dataclass
from typing import Any

from es_engine import validation
from es_engine.optimizers import ALGORITHMS, Optimizer, optimizer_class, option_names
from es_engine.references import reference_to

LEARNERS = {
    "ppo": "es_engine.rl.ppo:PPO",
    "dqn": "es_engine.rl.dqn:DQN",
    "ddpg": "es_engine.rl.ddpg:DDPG",
    "td3": "es_engine.rl.td3:TD3",
    "apex-dqn": "es_engine.rl.apex:ApexDQN",
    "apex-ddpg": "es_engine.rl.apex:ApexDDPG",
    "cem-rl": "es_engine.rl.cem_rl:CEMRL",
}
_USUAL_TRAINER = "es_engine.rl.trainer:LearnerTrainer"
_OWN_TRAINERS = {  # of the learners whose generations differ from the usual ones
    "apex-dqn": "es_engine.rl.apex:ApexTrainer",
    "apex-ddpg": "es_engine.rl.apex:ApexTrainer",
    "cem-rl": "es_engine.rl.cem_rl:CEMRLTrainer",
}
COMBINABLE_LEARNERS = tuple(name for name in LEARNERS if name not in _OWN_TRAINERS)  # for one policy among several
FROZEN = "frozen"  # in the place of a learner, for a policy that is not trained
ALGORITHM_NAMES = (*ALGORITHMS, *LEARNERS)
ALGORITHM_HELP = (
    f"{', '.join(ALGORITHMS)}, or module:Class; with TensorFlow, the gradient learners {', '.join(LEARNERS)}"
)


@dataclass(frozen=True)
class Algorithm:
    """What the settings must know of an algorithm, and the class that implements it."""

    name: str
    defaults: dict[str, Any]  # settings by dotted key, which work on any environment
    options: list[str]  # the keys that it takes under [optimizer]
    cls: type[Any]  # an `Optimizer` or a `Learner`

    @property
    def is_learner(self) -> bool:
        return is_learner(self.name)


def is_learner(name: str) -> bool:
    """Whether this resolved name is a gradient learner's. A learner needs every transition, and not only returns."""
    return name in LEARNERS


def trainer_class(learner: str) -> Any:
    """The `PolicyTrainer` that runs a learner. It is made with a problem and the settings."""
    return pkgutil.resolve_name(_OWN_TRAINERS.get(learner, _USUAL_TRAINER))


def find_algorithm(given: Any) -> Algorithm:
    """The algorithm for a name in any letter case, for `module:Class`, or for a subclass of `Optimizer`."""
    if isinstance(given, str) and ":" not in given:
        name = validation.choice("algorithm", given, ALGORITHM_NAMES)
        if is_learner(name):
            learner = pkgutil.resolve_name(LEARNERS[name])
            return Algorithm(name, learner.default_settings, learner.option_names(), learner)

    cls = optimizer_class(given)
    defaults = {"policy": cls.default_policy}
    for option, value in cls.training_defaults.items():
        defaults[f"optimizer.{option}"] = value
    return Algorithm(_name_of(cls, given), defaults, option_names(cls), cls)


def _name_of(cls: type[Optimizer], given: Any) -> str:
    """The name that config.toml holds: the built-in name, or else a reference to the user's class."""
    for name in ALGORITHMS:
        if optimizer_class(name) is cls:
            return name
    return given if isinstance(given, str) else reference_to(cls)
