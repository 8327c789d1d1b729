"""The timings in a generation's line of metrics."""

import time

from es_engine.cluster import Pool
from es_engine.search.trainer import Metrics


class GenerationTimer:
    """Measures from the moment that it is made."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._first_usage = pool.usage()
        self._began = time.perf_counter()

    def metrics(self, rate_key: str, work: int) -> Metrics:
        """`work` is the number of steps or evaluations since the start, whose rate goes under `rate_key`."""
        seconds = time.perf_counter() - self._began
        usage = self._pool.usage()
        busy_seconds = usage.busy_seconds - self._first_usage.busy_seconds
        map_seconds = usage.map_seconds - self._first_usage.map_seconds
        live_ranks = max(1, self._pool.size - usage.ranks_lost)
        busy_fraction = busy_seconds / (seconds * live_ranks)
        return {
            rate_key: round(work / seconds, 1),
            "idle_share": round(max(0.0, 1 - busy_fraction), 4),
            "serial_time": round(max(0.0, seconds - map_seconds), 6),
        }
