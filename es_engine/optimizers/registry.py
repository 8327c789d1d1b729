"""Finding an optimizer's class by name, and loading a saved optimizer."""

import inspect
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.forms import TreeForm, tree_form_of
from es_engine.forms.stored import form_from_tree
from es_engine.optimizers.ars import ARS
from es_engine.optimizers.base import Optimizer, Start, stored_class
from es_engine.optimizers.bounds_forms import with_named_sides
from es_engine.optimizers.cma import CMAES
from es_engine.optimizers.ga import GA
from es_engine.optimizers.lm_ma_es import LMMAES
from es_engine.optimizers.novelty import NSES, NSRES
from es_engine.optimizers.openai import OpenAIES
from es_engine.optimizers.pgpe import PGPE
from es_engine.optimizers.sep_cma import SepCMAES
from es_engine.optimizers.snes import SNES
from es_engine.optimizers.space import Space
from es_engine.references import load_reference
from es_engine.storage import Tree, load_tree

_CLASSES: dict[str, type[Optimizer]] = {
    "openai": OpenAIES,
    "ars": ARS,
    "pgpe": PGPE,
    "snes": SNES,
    "cma": CMAES,
    "sep-cma": SepCMAES,
    "lm-ma-es": LMMAES,
    "ga": GA,
    "ns-es": NSES,
    "nsr-es": NSRES,
}
ALGORITHMS = tuple(_CLASSES)


def optimizer_class(name: str | type[Optimizer]) -> type[Optimizer]:
    """The class for an algorithm's name in any letter case, for `module:Class`, or for the class itself."""
    if isinstance(name, str) and ":" not in name:
        return _CLASSES[validation.choice("algorithm", name, ALGORITHMS)]
    found = load_reference(name) if isinstance(name, str) else name
    if not (isinstance(found, type) and issubclass(found, Optimizer)):
        raise UsageError(f"algorithm must be a name or a subclass of es_engine.Optimizer, and {name!r} is neither")
    if inspect.isabstract(found):
        raise UsageError(f"{found.__name__} must define update(self, candidates, scores)")
    return found


def load_optimizer(path: str | os.PathLike[str], *, like: Any = None) -> Optimizer:
    """Read what `save` or `minimize` wrote. Imports nothing: a class of your own must be imported first.

    A file holds no class. `like` is a module or tree such as x0, whose classes and devices the candidates then have.
    """
    tree = load_tree(path, kind="optimizer")
    x0: Start = np.zeros(len(tree["state"]["centre"]), tree["dtype"])  # The state has all but its length and type.
    if "space" in tree:
        x0 = Space.from_tables(tree["space"]).parameters
    optimizer = _known_class(tree)(x0, **with_named_sides(tree["arguments"]))
    if like is not None:
        optimizer._candidate_form = _fitting_form(like, tree, path)
    elif "form" in tree:
        optimizer._candidate_form = form_from_tree(tree["form"])
    optimizer.load_state(tree["state"])
    return optimizer


def _fitting_form(like: Any, tree: Tree, path: object) -> TreeForm:
    if "form" not in tree:
        raise UsageError(f"{path} holds a search on a vector or a space; leave out like")
    form = tree_form_of(like)
    layout = [] if form is None else form.layout
    for stored, given in itertools.zip_longest(tree["form"]["layout"], layout, fillvalue="no more"):
        if stored != given:
            raise UsageError(f"like must have the form of the saved x0: that has {stored}, where like has {given}")
    assert form is not None
    return form


def _known_class(tree: Tree) -> type[Optimizer]:
    """The class that the file names, among those that have been imported."""
    named = [cls for cls in _subclasses(Optimizer) if stored_class(cls).name == tree["class"]]
    if not named:
        raise UsageError(f"this file holds a {tree['class']} from {tree['module']}; import that class, then load it")
    # A class changes its module when its script is imported instead of run, so another module is accepted too.
    in_same_module = [cls for cls in named if stored_class(cls).module == tree["module"]]
    matches = in_same_module if in_same_module else named
    return matches[-1]  # the newest definition


def _subclasses(cls: Any) -> Iterator[type[Optimizer]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
