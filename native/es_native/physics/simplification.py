"""Makes a trace shorter. LLVM's own passes would take far longer, and could round differently on each processor."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from es_native.physics.tracing import Kind, Trace, TracedValue, Variable

_MOST_TERMS = 12  # of a sum that is rewritten as one


class _Summand(NamedTuple):
    sign: int
    factors: tuple[Any, ...]  # one or two


def simplified(trace: Trace) -> list[TracedValue]:
    return _with_fused_sums(_needed(trace.instructions))


def traced_operands(instruction: TracedValue) -> Iterator[TracedValue]:
    return (operand for operand in instruction.operands if isinstance(operand, TracedValue))


def _needed(instructions: list[TracedValue]) -> list[TracedValue]:
    """Those on which the caller's table or a branch depends."""
    stores: defaultdict[Variable, list[TracedValue]] = defaultdict(list)
    pending = []
    for instruction in instructions:
        if instruction.operation in ("branch", "label"):
            pending.append(instruction)
        elif instruction.operation == "store":
            variable = instruction.operands[0]
            (stores[variable] if variable.row is None else pending).append(instruction)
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
    uses = Counter(operand for instruction in instructions for operand in traced_operands(instruction))
    terms: dict[TracedValue, list[_Summand]] = {}
    absorbed = set()  # into a larger sum. What has a second use cannot be, or it would be computed twice
    for instruction in instructions:
        if instruction.operation == "multiply":
            terms[instruction] = [_Summand(1, instruction.operands)]
        elif instruction.operation in ("add", "subtract") and instruction.kind != Kind.INDEX:
            found = []
            signs = (1, 1 if instruction.operation == "add" else -1)
            for sign, operand in zip(signs, instruction.operands, strict=True):
                is_private = operand in terms and uses[operand] == 1 and operand.block == instruction.block
                if is_private and len(terms[operand]) < _MOST_TERMS:
                    absorbed.add(operand)
                    found += [_Summand(sign * term.sign, term.factors) for term in terms[operand]]
                else:
                    found.append(_Summand(sign, (operand,)))
            terms[instruction] = found

    rewritten = []
    for instruction in instructions:
        if instruction not in absorbed:
            rewritten += (
                _chain(instruction, terms[instruction]) if len(terms.get(instruction, ())) > 1 else [instruction]
            )
    return rewritten


def _chain(total: TracedValue, terms: list[_Summand]) -> list[TracedValue]:
    """Instructions that end in `total`. The terms come in the order in which they are ready, after a plain one.

    The last two operands of a "sum" or an "fma" are the signs of its two terms.
    """

    def ready_at(term: _Summand) -> int:
        local = [each.number for each in term.factors if isinstance(each, TracedValue) and each.block == total.block]
        return max(local, default=-1)

    terms = sorted(terms, key=ready_at)
    first = next((term for term in terms if len(term.factors) == 1), terms[0])
    terms.remove(first)
    chain = []
    sign, partial = first.sign, first.factors[0]
    if len(first.factors) == 2:
        partial = replace(total, operation="multiply", operands=first.factors)
        chain.append(partial)
    for term in terms:
        link = total if term is terms[-1] else replace(total)
        link.operation = "fma" if len(term.factors) == 2 else "sum"
        link.operands = (*term.factors, partial, term.sign, sign)
        chain.append(link)
        sign, partial = 1, link
    return chain
