"""Orders each block's instructions so that their operands are likely to be in registers.

The physics is traced stage by stage, and a stage has far more results than a processor has registers. This is list
scheduling: of the instructions that can run, take the one that adds the least to what the registers must hold.
"""

import heapq
import itertools
from collections import Counter, defaultdict

from es_native.physics.simplification import traced_operands
from es_native.physics.tracing import TracedValue, Variable

_REGISTERS = 12  # so many of the values last used are taken to be in one


def scheduled(instructions: list[TracedValue]) -> list[TracedValue]:
    """Negations are left out, as each is part of the instruction that uses it."""
    ordered: list[TracedValue] = []
    for is_fixed, group in itertools.groupby(instructions, lambda each: each.operation in ("label", "branch")):
        run = [each for each in group if each.operation != "negate"]
        ordered += run if is_fixed else _BlockScheduler(run).order()
    return ordered


def inputs(instruction: TracedValue) -> list[TracedValue]:
    """Its operands, without their signs."""
    operands = (each.operands[0] if each.operation == "negate" else each for each in traced_operands(instruction))
    return list(dict.fromkeys(operands))


class _BlockScheduler:
    def __init__(self, instructions: list[TracedValue]) -> None:
        self._instructions = instructions
        self._places = {each: place for place, each in enumerate(instructions)}
        self._inputs = {each: inputs(each) for each in instructions}
        self._users: defaultdict[TracedValue, set[TracedValue]] = defaultdict(set)  # that have yet to run
        self._earlier: dict[TracedValue, list[TracedValue]] = {}  # the instructions that each must follow
        last_access: dict[Variable, TracedValue] = {}
        for each in instructions:
            for operand in self._inputs[each]:
                self._users[operand].add(each)
            self._earlier[each] = [operand for operand in self._inputs[each] if operand in self._places]
            if each.operation in ("load", "store"):
                variable = each.operands[0]
                self._earlier[each] += [last_access[variable]] if variable in last_access else []
                last_access[variable] = each
        self._in_registers: dict[TracedValue, None] = {}  # the oldest first

    def order(self) -> list[TracedValue]:
        # A load that waits for nothing is put just before the first instruction that needs it.
        loads = {each for each in self._instructions if each.operation == "load" and not self._earlier[each]}
        followers = defaultdict(list)
        waiting: Counter[TracedValue] = Counter()
        for each in self._instructions:
            for earlier in self._earlier[each]:
                if earlier not in loads:
                    followers[earlier].append(each)
                    waiting[each] += 1
        ready = [self._places[each] for each in self._instructions if not waiting[each] and each not in loads]

        done: dict[TracedValue, None] = {}
        while ready:
            oldest = self._instructions[ready[0]]
            if oldest in done:
                heapq.heappop(ready)
                continue
            nearby = {user for value in self._in_registers for user in self._users[value] if not waiting[user]}
            chosen = min([oldest, *nearby], key=self._cost)
            done |= dict.fromkeys([*self._earlier[chosen], chosen])
            self._run(chosen)
            for follower in followers[chosen]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, self._places[follower])
        return [*done, *(each for each in self._instructions if each not in done)]  # loads for later blocks

    def _cost(self, instruction: TracedValue) -> tuple[int, int]:
        """The registers that it fills, less those that it frees. Of equals, finish new work before old."""
        present = [operand for operand in self._inputs[instruction] if operand in self._in_registers]
        fetched = len(self._inputs[instruction]) - len(present)
        freed = sum(len(self._users[operand]) == 1 for operand in present)
        place = self._places[instruction]
        return fetched + bool(self._users[instruction]) - freed, place if fetched else -place

    def _run(self, instruction: TracedValue) -> None:
        for value in [*self._inputs[instruction], instruction]:
            self._users[value].discard(instruction)
            self._in_registers.pop(value, None)
            if self._users[value]:
                self._in_registers[value] = None
        for value in list(self._in_registers)[:-_REGISTERS]:
            del self._in_registers[value]
