"""Ask/tell optimizers: one file for each algorithm, on a base class that does the bookkeeping."""

from es_engine.optimizers.ars import ARS
from es_engine.optimizers.base import Optimizer
from es_engine.optimizers.candidates import Candidates, Plan
from es_engine.optimizers.cma import CMAES
from es_engine.optimizers.for_engine import has_gained
from es_engine.optimizers.ga import GA
from es_engine.optimizers.lm_ma_es import LMMAES
from es_engine.optimizers.novelty import NSES, NSRES
from es_engine.optimizers.openai import OpenAIES
from es_engine.optimizers.options import option_names
from es_engine.optimizers.parameters import Choice, Integer, Real
from es_engine.optimizers.pgpe import PGPE
from es_engine.optimizers.reasons import came_to_rest, has_converged
from es_engine.optimizers.registry import ALGORITHMS, load_optimizer, optimizer_class
from es_engine.optimizers.sep_cma import SepCMAES
from es_engine.optimizers.snes import SNES

__all__ = [
    "ALGORITHMS",
    "ARS",
    "CMAES",
    "GA",
    "LMMAES",
    "NSES",
    "NSRES",
    "PGPE",
    "SNES",
    "Candidates",
    "Choice",
    "Integer",
    "OpenAIES",
    "Optimizer",
    "Plan",
    "Real",
    "SepCMAES",
    "came_to_rest",
    "has_converged",
    "has_gained",
    "load_optimizer",
    "optimizer_class",
    "option_names",
]
