"""A PyTorch module as one row of numbers: its parameters that are not frozen."""

import copy
import itertools
import sys
from types import FunctionType
from typing import Any

from es_engine.arrays import Array
from es_engine.digests import enclosed_variables
from es_engine.errors import UsageError
from es_engine.forms.arrays import is_float, is_parameter, library_of
from es_engine.forms.containers import TreePath, map_leaves
from es_engine.forms.slots import Slot
from es_engine.forms.tree_form import TreeForm


class ModuleForm(TreeForm):
    """A candidate is a copy of the module, and a result is its `state_dict`, which is also the form's tree.

    A candidate tracks no gradients. Otherwise each loss that the user keeps would keep its candidate's weights.
    """

    def __init__(self, module: Any, name: str = "x0") -> None:
        searched = _searched_parameters(module, name)
        slots: list[Slot] = []
        for key, parameter in searched.items():
            slots.append(Slot((key,), slots[-1].stop if slots else 0, parameter.shape, parameter))
        self._hollow = _hollow_copy(module, list(searched), name)

        hollow_parameters = dict(self._hollow.named_parameters())
        slots_by_id = {id(hollow_parameters[key]): slot for key, slot in zip(searched, slots, strict=True)}

        def slot_or_constant(_: TreePath, leaf: Any) -> Any:
            return slots_by_id.get(id(leaf)) or (leaf.detach() if is_parameter(leaf) else leaf)

        super().__init__(map_leaves(slot_or_constant, self._hollow.state_dict(keep_vars=True)), slots)

    @property
    def constants(self) -> Any:
        return self._hollow

    def point(self, row: Array) -> Any:
        module = copy.deepcopy(self._hollow)
        parameters = dict(module.named_parameters())
        for slot in self.slots:
            parameters[slot.path[0]].data = slot.value(row)
        return module

    def batch(self, rows: Array) -> dict[str, Any]:
        """Only the searched parameters, and a tied one once, as `torch.func.functional_call` takes them."""
        return {slot.path[0]: slot.value(rows) for slot in self.slots}

    def result(self, row: Array) -> Any:
        return self.point(row).state_dict()


def plain_copy(module: Any, name: str) -> Any:
    """A deep copy. It detaches what a forward pass has left in an attribute, which PyTorch would refuse to copy."""
    _refuse_shared_memory(module, name)
    computed = [value for value in _attributes(module) if library_of(value) == "torch" and not value.is_leaf]
    try:
        copied = copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})
    except Exception as error:  # A user's attribute can refuse in any way.
        raise UsageError(f"{name} must be a module that copy.deepcopy can copy: {error}") from error
    _refuse_closures(copied, module, name)
    return copied


def _attributes(module: Any) -> list[Any]:
    """Of the module and all its parts, with the items of each container, such as the hooks."""
    values = [value for part in module.modules() for value in vars(part).values()]
    items = [item for value in values if isinstance(value, list | tuple) for item in value]
    return values + items + [item for value in values if isinstance(value, dict) for item in value.values()]


def _refuse_shared_memory(module: Any, name: str) -> None:
    """A copy would untie such parameters."""
    dense = [(key, each) for key, each in module.named_parameters() if _has_values(each) and not each.is_sparse]
    ranges = sorted((each.data_ptr(), each.data_ptr() + each.nbytes, key) for key, each in dense if each.numel())
    for (_, end, first), (start, _, second) in itertools.pairwise(ranges):
        if start < end:
            raise UsageError(
                f"{first} and {second} of {name} share their memory; tie them as one parameter, as in "
                "b.weight = a.weight, and not through .data"
            )


def _refuse_closures(copied: Any, original: Any, name: str) -> None:
    """A function is not copied, so it would go on using the original's weights."""
    originals = {id(each) for each in original.parameters()}
    originals |= {id(part) for part in original.modules() if any(True for _ in part.parameters())}
    for value in _attributes(copied):
        if isinstance(value, FunctionType) and originals & set(map(id, enclosed_variables(value).values())):
            raise UsageError(
                f"{name} holds the function {value.__qualname__}, which refers to the module itself and so cannot "
                "be copied with it; make that function a method"
            )


def _has_values(parameter: Any) -> bool:
    return not (sys.modules["torch"].nn.parameter.is_lazy(parameter) or parameter.is_meta)


def _searched_parameters(module: Any, name: str) -> dict[str, Any]:
    """By the first name of each."""
    searched = {}
    for key, parameter in module.named_parameters():
        if not _has_values(parameter):
            raise UsageError(f"{name} has no values for {key} yet; call a lazy module once, or load its weights")
        if parameter.requires_grad:
            if not is_float(parameter) or parameter.is_sparse:
                raise UsageError(f"{key} of {name} is complex or sparse, and cannot be searched; freeze it")
            searched[key] = parameter
    if not any(parameter.numel() for parameter in searched.values()):
        raise UsageError(f"{name} has no parameter to search; unfreeze one with requires_grad_()")
    return searched


def _hollow_copy(module: Any, searched: list[str], name: str) -> Any:
    """A copy in which the searched parameters are empty, so that it is quick to copy and to send."""
    hollow = plain_copy(module, name)
    parameters = dict(hollow.named_parameters())
    for parameter in parameters.values():
        parameter.grad = None
        parameter.detach_()
    for key in searched:
        parameters[key].data = parameters[key].new_empty(0)
    return hollow
