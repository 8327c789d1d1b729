"""The optimizer for a search that names no algorithm: CMA-ES, or for more parameters one that needs less memory."""

from collections.abc import Iterable

from es_engine.optimizers import LMMAES, Optimizer, SepCMAES, option_names
from es_engine.optimizers.base import Start
from es_engine.optimizers.start import DEFAULT_SIGMA, as_vectors

_MOST_PARAMETERS_FOR_LM_MA_ES = 100_000  # A candidate then takes some milliseconds to build.


class DefaultAlgorithm(str):
    """The type of the default name, which tells it from the same name that a caller has given."""


DEFAULT_ALGORITHM = DefaultAlgorithm("cma")


def class_beyond_cma(x0: Start, options: Iterable[str], has_overlap: bool) -> type[Optimizer]:
    """For more parameters than CMA-ES takes. Only the separable form shares its restarts and its overlap."""
    _, vector, _, _ = as_vectors(x0, DEFAULT_SIGMA, bounds=None)
    wants_cma = has_overlap or not set(options) <= set(option_names(LMMAES))
    return SepCMAES if wants_cma or len(vector) > _MOST_PARAMETERS_FOR_LM_MA_ES else LMMAES
