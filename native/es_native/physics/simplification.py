"""Makes a trace shorter. LLVM's own passes would take far longer, and could round differently on each processor."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from es_native.physics.tracing import Trace, Value, Variable


def simplified(trace: Trace) -> list[Value]:
    instructions = _needed(trace.instructions)
    _fuse_products(instructions)
    return _needed(instructions)


def traced_operands(instruction: Value) -> Iterator[Value]:
    return (operand for operand in instruction.operands if isinstance(operand, Value))


def _needed(instructions: list[Value]) -> list[Value]:
    """Those on which the caller's table or a branch depends."""
    stores: defaultdict[Variable, list[Value]] = defaultdict(list)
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


def _fuse_products(instructions: list[Value]) -> None:
    """Turn x × y ± z into one instruction, where nothing else needs the product."""
    uses = Counter(operand for instruction in instructions for operand in traced_operands(instruction))
    for total in instructions:
        if total.operation not in ("add", "subtract"):
            continue
        for place in (1, 0):
            product = total.operands[place]
            is_product = isinstance(product, Value) and product.operation == "multiply"
            if is_product and uses[product] == 1 and product.block == total.block:
                signs = [1, -1 if total.operation == "subtract" else 1]
                total.operands = (*product.operands, total.operands[1 - place], signs[place], signs[1 - place])
                total.operation = "fma"
                break
