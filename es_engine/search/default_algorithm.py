"""The optimizer for a search that names no algorithm: CMA-ES, or for more parameters one that needs less memory."""

from collections.abc import Collection

from es_engine.optimizers import CMAES, LMMAES, Optimizer, SepCMAES
from es_engine.optimizers.base import Start
from es_engine.optimizers.cma import LARGEST_DIMENSION
from es_engine.optimizers.start import DEFAULT_SIGMA, as_vectors, starting_point

_MOST_PARAMETERS_FOR_LM_MA_ES = 100_000  # A candidate then takes some milliseconds to build.


class DefaultAlgorithm(str):
    """The type of the default name, which tells it from the same name that a caller has given."""


DEFAULT_ALGORITHM = DefaultAlgorithm("cma")


def default_class(x0: Start, options: Collection[str], has_overlap: bool) -> type[Optimizer]:
    """Beyond the size of CMA-ES, only its separable form has restarts and overlap."""
    _, vector, _, _ = as_vectors(x0, DEFAULT_SIGMA, bounds=None)
    dimension = len(starting_point(vector))
    if dimension <= LARGEST_DIMENSION:
        return CMAES
    needs_separable = has_overlap or "restarts" in options or "bipop" in options
    return SepCMAES if needs_separable or dimension > _MOST_PARAMETERS_FOR_LM_MA_ES else LMMAES
