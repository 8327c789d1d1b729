"""The trainers of the gradient learners. Their names and defaults are here, so that an ES run imports none of them."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from es_engine.rl import options
from es_engine.training.config.schema import Flat, Settings
from es_engine.training.trainer import PolicyTrainer

if TYPE_CHECKING:  # a problem asks which algorithms are learners
    from es_engine.training.problem import Problem


@dataclass(frozen=True)
class Learner:
    trainer: str  # as module:Class, within this package
    options: type[options.Options]
    defaults: Flat

    def make(self, problem: "Problem", settings: Settings) -> PolicyTrainer:
        module, name = self.trainer.split(":")
        kind = getattr(importlib.import_module(f"es_engine.rl.{module}"), name)
        trainer: PolicyTrainer = kind(self.options(**settings.optimizer), problem, settings)
        return trainer


# Sampling steps the environment itself, and an evaluation costs little beside the gradient steps between two.
_ANY = {"policy": "mlp:64,64", "compile": False}
_REPLAY = _ANY | {"actions.squash": "tanh", "network.activation": "relu", "eval_every": 10}

LEARNERS = {
    "ppo": Learner("on_policy:OnPolicy", options.PPOOptions, _ANY | {"eval_every": 5}),
    "ddpg": Learner("off_policy:OffPolicy", options.DDPGOptions, _REPLAY),
    "td3": Learner("off_policy:OffPolicy", options.TD3Options, _REPLAY),
    "apex-ddpg": Learner("apex:Apex", options.ApexOptions, _REPLAY),
    "cem-rl": Learner("cem_rl:CEMRL", options.CEMOptions, _REPLAY | {"eval_every": 3}),
}
