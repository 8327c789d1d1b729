"""How many items go into a chunk: guided self-scheduling, on a running estimate of an item's cost.

In guided self-scheduling, each chunk is a fixed fraction of the items that are left. Early chunks are long and need few
messages. Late ones are short, so that the ranks finish together. Two bounds in seconds are added to that here.
"""

import math

# A compiled chunk cannot be interrupted, so its length is the delay of a stop.
LONGEST_CHUNK_SECONDS = 0.2
# The master's time to hand out one chunk and take in its answer.
_MESSAGE_SECONDS = 50e-6
# A chunk of this length loses a tenth of its time to its messages.
_SHORTEST_CHUNK_SECONDS = 10 * _MESSAGE_SECONDS

# A chunk is a quarter of one rank's part of what is left, so it ends in time even if it takes four times too long.
_DIVISOR = 4
# With few ranks, the messages take a visible part of the cores. Steady items then go by halves.
_DIVISOR_FOR_FEW_RANKS = 2
_FEW_RANKS = 4
_MANY_RANKS = 128  # Beyond this, the master can be too slow for single items.
_STEADY_ERROR = 0.25  # the relative error of the estimate below which items count as steady
_EVEN_ERROR = 0.05  # and below which they count as all alike

# A chunk has at most this many times the items measured so far, because the first few may not be typical.
_MOST_GROWTH = 8
# The past weighs as much as this many chunks like the newest, so a first call that compiled is soon forgotten.
_MEMORY_CHUNKS = 4
# A chunk that is this many times slower than expected gets half of the weight, since long chunks do more harm.
_MUCH_SLOWER = 2
# If the second chunk is this many times faster than the first, the first only measured a compiler or an import.
_MUCH_FASTER = 50
# The relative error is a moving average over about this many chunks.
_ERROR_MEMORY_CHUNKS = 50
# The first chunks of an overlapping map last this many times as long as the master needs to serve every rank once.
_ROUNDS_WITH_OVERLAP = 2.5
_ROUNDS_OF_SINGLE_ITEM = 3  # Shorter items go in pairs at least, which leaves the master time for its update.
_STEADY_MAPS = 3  # The mean by which those are cut reaches back over so many maps.
_LEAST_ITEM_SECONDS = 1e-9  # The estimate is used as a divisor.


class CostEstimate:
    """A running estimate of the seconds that an item takes, for one kind of map."""

    def __init__(self) -> None:
        self.item_seconds = 0.0
        self.items_measured = 0
        self.total_items = 0  # Unlike the estimate, their mean is not disturbed by a few long items.
        self.total_seconds = 0.0
        self.longest_chunk_seconds = 0.0
        self.relative_error = 1.0  # how far a chunk's time tends to be from the estimate, as a fraction of it
        self._warm_ranks: set[int] = set()
        self._weight = 0.0  # of the estimate, in items

    def record(self, items: int, seconds: float, rank: int = 0) -> None:
        """Take in one finished chunk."""
        self.longest_chunk_seconds = max(self.longest_chunk_seconds, seconds)
        self.total_items += items
        self.total_seconds += seconds
        expected = self.item_seconds * items
        if rank not in self._warm_ranks:
            self._warm_ranks.add(rank)
            if self.items_measured and seconds > expected:  # A rank's first call may load kernels.
                return
        if self.items_measured:
            error = min(abs(seconds / expected - 1), 1.0)
            self.relative_error += (error - self.relative_error) / _ERROR_MEMORY_CHUNKS
        past_weight = self._past_weight(items, seconds, expected)
        self._weight = past_weight + items
        mean = (self.item_seconds * past_weight + seconds) / self._weight
        self.item_seconds = max(mean, _LEAST_ITEM_SECONDS)
        self.items_measured += items

    def _past_weight(self, items: int, seconds: float, expected: float) -> float:
        if expected > _MUCH_FASTER * seconds and self.items_measured <= items:
            return 0.0
        if seconds > _MUCH_SLOWER * expected:
            return min(self._weight, items)
        return min(self._weight, items * _MEMORY_CHUNKS)

    def forget_beyond(self, items: int) -> None:
        """Let the totals stand for at most so many items."""
        if self.total_items > items:
            self.total_seconds *= items / self.total_items
            self.total_items = items

    def items_in(self, seconds: float, grain: int) -> int:
        """The items that fit in `seconds`: a multiple of `grain`, and at least one grain."""
        if not self.items_measured:
            return grain
        items = min(int(seconds / self.item_seconds), _MOST_GROWTH * self.items_measured)
        return _whole_grains(items, grain)


class GuidedSizes:
    """The sizes of the chunks of one map of `count` items."""

    def __init__(self, cost: CostEstimate, count: int, grain: int, overlaps: bool = False) -> None:
        self._overlaps = overlaps
        self._cost = cost
        self._count = count
        self._grain = grain

    def next_size(self, unassigned: int, ranks: int) -> int:
        """The items of the next chunk, when so many ranks work on the map. It may exceed `unassigned`."""
        if self._overlaps and ranks > _MANY_RANKS and self._cost.total_items > ranks:
            return self._size_with_overlap(unassigned, ranks)
        if ranks <= _FEW_RANKS and self._cost.relative_error < _STEADY_ERROR:
            guided = unassigned // (_DIVISOR_FOR_FEW_RANKS * ranks)
        else:
            guided = unassigned // (_DIVISOR * ranks)
        largest = self._cost.items_in(_longest_seconds(ranks), self._grain)
        items = min(max(guided, self._smallest(ranks)), largest)
        return _whole_grains(items, self._grain)

    def allows_prefetch(self, unassigned: int, ranks: int) -> bool:
        """Whether a worker may hold a second chunk, to start it without waiting, at no risk of finishing last."""
        grain_seconds = self._cost.item_seconds * self._grain
        if not 0 < grain_seconds < 2 * _longest_seconds(ranks):  # Beside so long a chunk, the wait does not matter.
            return False
        if self._cost.relative_error < _EVEN_ERROR:
            # Equal chunks end in the order in which they began, and in bursts that keep the master busy.
            return True
        return unassigned >= _DIVISOR * ranks * self._smallest(ranks)

    def equal_parts(self, ranks: int) -> list[int]:
        """The `ranks` + 1 boundaries that cut all items into one part for each rank. A part may be empty."""
        grains = math.ceil(self._count / self._grain)
        boundaries = [math.ceil(grains * rank / ranks) * self._grain for rank in range(ranks + 1)]
        return [min(boundary, self._count) for boundary in boundaries]

    def _size_with_overlap(self, unassigned: int, ranks: int) -> int:
        """Chunks must be long for the master to keep up, but a late long one would hold up the next map but one."""
        self._cost.forget_beyond(_STEADY_MAPS * self._count)
        item_seconds = max(self._cost.total_seconds / self._cost.total_items, _LEAST_ITEM_SECONDS)
        round_seconds = ranks * _MESSAGE_SECONDS
        seconds = _ROUNDS_WITH_OVERLAP * round_seconds * (1 + unassigned / self._count) / 2
        least = 2 if item_seconds < _ROUNDS_OF_SINGLE_ITEM * round_seconds else 1
        items = max(least, int(seconds / item_seconds))
        return _whole_grains(min(items, math.ceil(unassigned / ranks)), self._grain)

    def _smallest(self, ranks: int) -> int:
        """The items of the shortest chunk that is worth its messages."""
        # Work of W seconds in chunks of c seconds needs W / c messages, and the last chunk ends c late.
        # The sum of the two losses is least at this c.
        balanced_seconds = math.sqrt(self._cost.item_seconds * self._count * _MESSAGE_SECONDS)
        round_seconds = ranks * _MESSAGE_SECONDS  # In this time the master serves every rank once.
        seconds = max(_SHORTEST_CHUNK_SECONDS, min(balanced_seconds, round_seconds))
        return self._cost.items_in(seconds, self._grain)


def _longest_seconds(ranks: int) -> float:
    """With very many ranks, chunks must be longer for the master to keep up with their messages."""
    return max(LONGEST_CHUNK_SECONDS, ranks * _SHORTEST_CHUNK_SECONDS)


def _whole_grains(items: int, grain: int) -> int:
    return max(grain, items - items % grain)
