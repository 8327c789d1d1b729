"""The measured cost of an item, and the length of range that follows from it."""

RANGE_SECONDS = 0.2  # a compiled range cannot be interrupted, so this bounds the delay of a stop
_GROWTH = 8  # a range is at most this many times the items measured so far


class Cost:
    """A running estimate of the seconds an item takes, for one kind of map."""

    def __init__(self) -> None:
        self.per_item = 0.0
        self.measured = 0
        self.longest = 0.0  # seconds of the slowest range
        self.scatter = 1.0  # how far a range's time tends to be from the estimate, as a share of it
        self._warm: set[int] = set()
        self._seconds = 0.0
        self._items = 0.0

    def record(self, items: int, seconds: float, rank: int = 0) -> None:
        """Take in one finished range."""
        self.longest = max(self.longest, seconds)
        if rank not in self._warm:
            self._warm.add(rank)
            if self.measured and seconds > self.per_item * items:  # a rank's first call may load kernels
                return
        if self.measured:
            self.scatter += (min(abs(seconds / (self.per_item * items) - 1), 1.0) - self.scatter) / 50
        # The past counts for at most four ranges like this one, which soon forgets a first call that compiled.
        # Dearer items count at once, because too long a range costs more than too short a one.
        dearer = seconds > 2 * self.per_item * items
        weight = min(self._items, items * (1 if dearer else 4))
        if self.per_item * items > 50 * seconds and self.measured <= items:
            weight = 0.0
        self._seconds = self.per_item * weight + seconds
        self._items = weight + items
        self.per_item = max(self._seconds / self._items, 1e-9)
        self.measured += items

    def items_in(self, seconds: float, grain: int) -> int:
        """The items that fit in `seconds`: a multiple of `grain`, and at least one grain."""
        if not self.measured:
            return grain
        items = min(int(seconds / self.per_item), _GROWTH * self.measured)
        return max(grain, items - items % grain)
