"""Ask/tell optimizers: one file an algorithm, on a base class that does the bookkeeping."""

from es_engine.optimizers.ars import ARS
from es_engine.optimizers.base import Optimizer
from es_engine.optimizers.candidates import Candidates, Plan
from es_engine.optimizers.openai import OpenAIES
from es_engine.optimizers.options import option_names
from es_engine.optimizers.registry import ALGORITHMS, load_optimizer, optimizer_class

__all__ = [
    "ALGORITHMS",
    "ARS",
    "Candidates",
    "OpenAIES",
    "Optimizer",
    "Plan",
    "load_optimizer",
    "optimizer_class",
    "option_names",
]
