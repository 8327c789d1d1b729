"""`es.evaluate` and `es-eval`: open a pool, and measure a saved policy on it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from es_engine.cluster import Pool, configure_logging, open_pool
from es_engine.errors import UsageError, require
from es_engine.importing import forget_edited_modules
from es_engine.user_code import engine_block

if TYPE_CHECKING:
    from es_engine.experiments.saved import EvaluationReport
    from es_engine.experiments.sweep import SweepReport


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    """The arguments of `evaluate`, as the user gave them."""

    run: str | os.PathLike[str]
    episodes: int
    seed: int
    env: Any
    env_args: dict[str, Any] | None
    info: Any
    sweep: Any
    plot: str | os.PathLike[str] | None
    video: str | os.PathLike[str] | None
    module: Any = None
    shows_progress: bool = False


def evaluate(
    run: str | os.PathLike[str],
    *,
    episodes: int = 100,
    seed: int = 0,
    video: str | os.PathLike[str] | None = None,
    env: Any = None,
    env_args: dict[str, Any] | None = None,
    info: str | Sequence[str] | None = None,
    sweep: str | Mapping[str, Iterable[Any]] | None = None,
    plot: str | os.PathLike[str] | None = None,
    module: Any = None,
    workers: int | None = None,
    comm: Any = None,
    log_level: str | None = None,
) -> dict[str, Any]:
    """Measure the policy in a run folder or file, and return what `es-eval --json` prints.

    `video` is an .mp4 or .gif for the first episode. `env` is another environment with the same spaces, or the
    function that made the run's own. `info` names keys of each step's info to report, by default the run's own.
    `sweep`, such as `{"g": [5, 10]}`, gives values for one argument of the environment, and `plot` a file to draw in.
    `module` is as for `load_policy`. This imports any module of yours that the run's settings name.
    """
    configure_logging(log_level)
    request = EvaluationRequest(
        run=run,
        episodes=episodes,
        seed=seed,
        env=env,
        env_args=env_args,
        info=info,
        sweep=sweep,
        plot=plot,
        video=video,
        module=module,
    )
    with engine_block():
        report = execute(request, workers, comm)
    return report.tree()


def execute(request: EvaluationRequest, workers: int | None, comm: Any = None) -> "EvaluationReport | SweepReport":
    """What `evaluate` and `es-eval` share. Under MPI, every rank calls this and gets the report."""
    forget_edited_modules()
    same_on_all_ranks = ("run", "episodes", "seed", "env", "env_args", "info", "sweep")
    arguments = {name: getattr(request, name) for name in same_on_all_ranks}
    with open_pool(workers, comm, arguments=arguments) as pool:
        if not pool.is_master:
            report: EvaluationReport | SweepReport = pool.serve()
            return report
        report = _evaluate_once(pool, request) if request.sweep is None else _sweep(pool, request)
        pool.result = report
    return report


def _evaluate_once(pool: Pool, request: EvaluationRequest) -> "EvaluationReport":
    # These imports are slow, so they come after the workers have been started.
    from es_engine.experiments.saved import SavedPolicy, evaluate_saved
    from es_engine.experiments.video_encoding import video_path
    from es_engine.experiments.video_progress import VideoProgress
    from es_engine.experiments.video_recording import record_video
    from es_engine.rollouts.step_info import warn_of_missing

    if request.plot is not None:
        raise UsageError("plot draws a sweep; give one, as in --sweep g=5:15:3, or draw the run with es-plot")
    film = None if request.video is None else video_path(request.video)  # before the user's code can change the folder
    saved = SavedPolicy(request.run, request.env, request.module)
    info = saved.info_names(request.info)
    problem = saved.problem(request.env_args or {})
    report = evaluate_saved(pool, problem, request.episodes, request.seed, info)
    if report.has_returns:
        warn_of_missing(info, report.evaluation.info_keys, report.env)
    if film is not None:
        progress = VideoProgress(report.evaluation.lengths[0]) if request.shows_progress else None
        record_video(problem, report.seed, film, progress)
    return report


def _sweep(pool: Pool, request: EvaluationRequest) -> "SweepReport":
    from es_engine.experiments.plots.figures import figure_path
    from es_engine.experiments.plots.sweep import plot_sweep
    from es_engine.experiments.saved import SavedPolicy
    from es_engine.experiments.sweep import run_sweep
    from es_engine.experiments.sweep_values import read_sweep

    sweep = read_sweep(request.sweep)
    env_args = request.env_args or {}
    if sweep.key in env_args:
        raise UsageError(f"{sweep.key} is both swept and given as an argument of the environment; leave one out")
    if request.video is not None:
        raise UsageError(f"a sweep makes no video; film one value, with --env-arg {sweep.key}=VALUE")
    path = None
    if request.plot is not None:
        path = figure_path(request.plot, "plot").absolute()  # before the user's code can change the folder
        require("matplotlib", "plot")
    saved = SavedPolicy(request.run, request.env, request.module)
    info = saved.info_names(request.info)
    report = run_sweep(pool, saved, sweep, env_args, request.episodes, request.seed, info)
    if path is not None:
        plot_sweep(report, path)
    return report
