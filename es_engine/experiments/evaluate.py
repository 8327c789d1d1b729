"""`es.evaluate` and `es-eval`: open a pool, and measure a saved policy on it."""

import os
from typing import TYPE_CHECKING, Any

from es_engine.cluster import configure_logging, open_pool
from es_engine.importing import forget_edited_modules
from es_engine.user_code import engine_block

if TYPE_CHECKING:
    from es_engine.experiments.saved import EvaluationReport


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
    log_level: str | None = None,
) -> dict[str, Any]:
    """Measure the policy in a run folder or file, and return what `es-eval --json` prints.

    `video` is an .mp4 or .gif for the first episode. `env` is another environment with the same spaces, or the
    function that made the run's own. This imports any module of yours that the run's settings name.
    """
    configure_logging(log_level)
    with engine_block():
        report = execute(run, episodes, seed, video, env, env_args, workers, comm)
    return report.tree()


def execute(
    run: str | os.PathLike[str],
    episodes: int,
    seed: int,
    video: str | os.PathLike[str] | None,
    env: Any,
    env_args: dict[str, Any] | None,
    workers: int | None,
    comm: Any = None,
) -> "EvaluationReport":
    """What `evaluate` and `es-eval` share. Under MPI, every rank calls this and gets the report."""
    forget_edited_modules()
    arguments = {"run": run, "episodes": episodes, "seed": seed, "env": env, "env_args": env_args}
    with open_pool(workers, comm, arguments=arguments) as pool:
        if not pool.is_master:
            report: EvaluationReport = pool.serve()
            return report
        # This import is slow, so it comes after the workers have been started.
        from es_engine.experiments.saved import evaluate_saved, load_problem
        from es_engine.experiments.video_encoding import video_path

        film = None if video is None else video_path(video)  # before the user's code can change the folder
        problem = load_problem(run, env, env_args)
        report = evaluate_saved(pool, problem, episodes, seed, film)
        pool.result = report
    return report
