"""Makes a trace shorter. LLVM's own passes would take far longer, and could round differently on each processor."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from es_native.physics.tracing import Kind, Trace, TracedValue, Variable

_MOST_TERMS = 12  # a sum with so many terms is not merged into a larger one
_SIGNS = {"add": (1, 1), "subtract": (1, -1)}  # of the two operands


class _Summand(NamedTuple):
    """A term of a sum: a number, or a product of two."""

    sign: int
    factors: tuple[Any, ...]

    @property
    def is_product(self) -> bool:
        return len(self.factors) == 2


def simplified(trace: Trace) -> list[TracedValue]:
    return _with_fused_sums(_needed(trace.instructions))


def traced_operands(instruction: TracedValue) -> Iterator[TracedValue]:
    return (operand for operand in instruction.operands if isinstance(operand, TracedValue))


def _needed(instructions: list[TracedValue]) -> list[TracedValue]:
    """Remove dead code: keep the instructions on which the caller's table or a branch depends."""
    stores: defaultdict[Variable, list[TracedValue]] = defaultdict(list)
    pending = []
    for instruction in instructions:
        if instruction.operation in ("branch", "label"):
            pending.append(instruction)
        elif instruction.operation == "store":
            variable = instruction.operands[0]
            if variable.row is None:
                stores[variable].append(instruction)  # needed only if a needed instruction loads the variable
            else:
                pending.append(instruction)
    needed = set()
    while pending:
        instruction = pending.pop()
        if instruction in needed:
            continue
        needed.add(instruction)
        pending += traced_operands(instruction)
        if instruction.operation == "load":
            pending += stores.pop(instruction.operands[0], [])
    return [instruction for instruction in instructions if instruction in needed]


def _with_fused_sums(instructions: list[TracedValue]) -> list[TracedValue]:
    """Rewrite each sum of products as a chain of multiply-adds, with one instruction for each term."""
    terms, absorbed = _collect_terms(instructions)
    rewritten = []
    for instruction in instructions:
        if instruction in absorbed:
            continue
        if len(terms.get(instruction, ())) > 1:
            rewritten += _chain(instruction, terms[instruction])
        else:
            rewritten.append(instruction)
    return rewritten


def _collect_terms(instructions: list[TracedValue]) -> tuple[dict[TracedValue, list[_Summand]], set[TracedValue]]:
    """The terms of each sum and product, and the instructions whose terms have become part of a larger sum."""
    uses = Counter(operand for instruction in instructions for operand in traced_operands(instruction))
    terms: dict[TracedValue, list[_Summand]] = {}
    absorbed = set()

    def can_absorb(total: TracedValue, operand: Any) -> bool:
        """An operand that has a second use cannot be absorbed, or it would be computed twice."""
        if operand not in terms or uses[operand] > 1:
            return False
        return operand.block == total.block and len(terms[operand]) < _MOST_TERMS

    for instruction in instructions:
        if instruction.operation == "multiply":
            terms[instruction] = [_Summand(1, instruction.operands)]
        elif instruction.operation in _SIGNS and instruction.kind != Kind.INDEX:
            own_terms = []
            for sign, operand in zip(_SIGNS[instruction.operation], instruction.operands, strict=True):
                if can_absorb(instruction, operand):
                    absorbed.add(operand)
                    own_terms += [_Summand(sign * term.sign, term.factors) for term in terms[operand]]
                else:
                    own_terms.append(_Summand(sign, (operand,)))
            terms[instruction] = own_terms
    return terms, absorbed


def _chain(total: TracedValue, terms: list[_Summand]) -> list[TracedValue]:
    """The instructions that add up the terms. The last of them is `total` itself, changed in place.

    The chain starts from a term that is not a product, if there is one. The others follow in the order in which their
    factors are ready. A "sum" has the operands (x, y, sign of x, sign of y), and an "fma" has (x, y, z, sign of x y,
    sign of z).
    """

    def ready_at(term: _Summand) -> int:
        traced = [each for each in term.factors if isinstance(each, TracedValue)]
        return max((each.number for each in traced if each.block == total.block), default=-1)

    terms = sorted(terms, key=ready_at)
    first = next((term for term in terms if not term.is_product), terms[0])
    terms.remove(first)

    chain = []
    if first.is_product:
        partial_sum = replace(total, operation="multiply", operands=first.factors)
        chain.append(partial_sum)
    else:
        (partial_sum,) = first.factors
    partial_sign = first.sign
    for term in terms:
        instruction = total if term is terms[-1] else replace(total)
        instruction.operation = "fma" if term.is_product else "sum"
        instruction.operands = (*term.factors, partial_sum, term.sign, partial_sign)
        chain.append(instruction)
        partial_sum = instruction
        partial_sign = 1
    return chain
