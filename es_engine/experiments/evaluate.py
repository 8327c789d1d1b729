"""`evaluate`: a saved policy's returns and its video, on whatever ranks there are."""

import os
from typing import TYPE_CHECKING, Any

from es_engine.cluster import open_pool

if TYPE_CHECKING:
    from es_engine.experiments.saved import Report


def evaluate(
    run: str | os.PathLike[str],
    *,
    episodes: int = 100,
    seed: int = 0,
    video: str | os.PathLike[str] | None = None,
    env: Any = None,
    env_args: dict[str, Any] | None = None,
    workers: int | None = None,
    comm: Any = None,
) -> dict[str, Any]:
    """Measure the policy in a run folder or file, and return what `es-eval --json` prints.

    `video` is an .mp4 or .gif for the first episode. `env` is another environment with the same spaces, or the
    function that made the run's own. This imports any module of yours that the run's settings name.
    """
    return execute(run, episodes, seed, video, env, env_args, workers, comm).tree()


def execute(
    run: Any, episodes: Any, seed: Any, video: Any, env: Any, env_args: Any, workers: Any, comm: Any = None
) -> "Report":
    with open_pool(workers, comm) as pool:
        if not pool.is_master:
            served: Report = pool.serve()
            return served
        from es_engine.experiments.saved import evaluate_saved, load_problem

        pool.result = report = evaluate_saved(pool, load_problem(run, env, env_args), episodes, seed, video)
    return report
