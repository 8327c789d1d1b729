"""Orders each block's instructions so that their operands are likely to be in registers.

The physics is traced stage by stage, and a stage has far more results than a processor has registers. This is list
scheduling: of the instructions that can run, take the one that adds the least to what the registers must hold.
"""

import heapq
import itertools
from collections import Counter, defaultdict

from es_native.physics.simplification import traced_operands
from es_native.physics.tracing import TracedValue, Variable, unsigned

_REGISTERS = 12  # the scheduler assumes that so many of the most recently used values are in registers


def scheduled(instructions: list[TracedValue]) -> list[TracedValue]:
    """The instructions in their new order. Negations are left out, as each is part of the instruction that uses it."""
    ordered: list[TracedValue] = []
    for is_boundary, group in itertools.groupby(instructions, _is_block_boundary):
        run = [each for each in group if each.operation != "negate"]
        ordered += run if is_boundary else _BlockScheduler(run).order()
    return ordered


def inputs(instruction: TracedValue) -> list[TracedValue]:
    """The instruction's traced operands, without their signs and without repeats."""
    return list(dict.fromkeys(map(unsigned, traced_operands(instruction))))


def _is_block_boundary(instruction: TracedValue) -> bool:
    return instruction.operation in ("label", "branch")


class _BlockScheduler:
    """Orders the instructions of one block, while it keeps an estimate of what is in the registers."""

    def __init__(self, instructions: list[TracedValue]) -> None:
        self._instructions = instructions
        self._places = {each: place for place, each in enumerate(instructions)}
        self._inputs = {each: inputs(each) for each in instructions}
        self._prerequisites = self._find_prerequisites()
        self._pending_users: defaultdict[TracedValue, set[TracedValue]] = defaultdict(set)
        for each in instructions:
            for operand in self._inputs[each]:
                self._pending_users[operand].add(each)
        self._in_registers: dict[TracedValue, None] = {}  # an ordered set, with the least recently used first

    def order(self) -> list[TracedValue]:
        # A load without prerequisites is not scheduled on its own. It goes just before the first instruction to use it.
        lazy_loads = {each for each in self._instructions if each.operation == "load" and not self._prerequisites[each]}
        followers = defaultdict(list)
        waiting: Counter[TracedValue] = Counter()  # the number of prerequisites that have yet to run
        ready = []  # a heap of places
        for each in self._instructions:
            for prerequisite in self._prerequisites[each]:
                if prerequisite not in lazy_loads:
                    followers[prerequisite].append(each)
                    waiting[each] += 1
            if not waiting[each] and each not in lazy_loads:
                ready.append(self._places[each])

        done: dict[TracedValue, None] = {}  # an ordered set
        while ready:
            oldest = self._instructions[ready[0]]
            if oldest in done:
                heapq.heappop(ready)
                continue
            users = {user for value in self._in_registers for user in self._pending_users[value] if not waiting[user]}
            chosen = min([oldest, *users], key=self._cost)
            done |= dict.fromkeys([*self._prerequisites[chosen], chosen])
            self._update_registers(chosen)
            for follower in followers[chosen]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, self._places[follower])
        loads_for_later_blocks = [each for each in self._instructions if each not in done]
        return [*done, *loads_for_later_blocks]

    def _find_prerequisites(self) -> dict[TracedValue, list[TracedValue]]:
        """What each instruction must follow: its operands in this block, and the last access to its variable."""
        prerequisites = {}
        last_access: dict[Variable, TracedValue] = {}
        for each in self._instructions:
            prerequisites[each] = [operand for operand in self._inputs[each] if operand in self._places]
            if each.operation in ("load", "store"):
                variable = each.operands[0]
                if variable in last_access:
                    prerequisites[each].append(last_access[variable])
                last_access[variable] = each
        return prerequisites

    def _cost(self, instruction: TracedValue) -> tuple[int, int]:
        """The registers that the instruction fills, minus those that it frees; then a number that breaks ties.

        Among instructions that need nothing from memory the latest wins, and among the others the earliest.
        """
        present = [operand for operand in self._inputs[instruction] if operand in self._in_registers]
        fetched = len(self._inputs[instruction]) - len(present)
        freed = sum(1 for operand in present if len(self._pending_users[operand]) == 1)
        kept_results = 1 if self._pending_users[instruction] else 0
        place = self._places[instruction]
        tie_break = place if fetched else -place
        return fetched + kept_results - freed, tie_break

    def _update_registers(self, instruction: TracedValue) -> None:
        """Note that the instruction has run."""
        for value in [*self._inputs[instruction], instruction]:
            self._pending_users[value].discard(instruction)
            self._in_registers.pop(value, None)
            if self._pending_users[value]:
                self._in_registers[value] = None
        for value in list(self._in_registers)[:-_REGISTERS]:
            del self._in_registers[value]
