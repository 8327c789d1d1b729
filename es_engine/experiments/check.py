"""`es-check`: finding out in a few seconds whether a long job would work."""

from collections.abc import Iterable, Iterator

from es_engine.cluster import INSTALL_MPI, Pool, describe_mpi
from es_engine.experiments.check_episodes import check_episodes
from es_engine.experiments.findings import Finding
from es_engine.quantities import counted
from es_engine.training.config.parse import Request
from es_engine.training.config.schema import Settings
from es_engine.training.preparation import prepare
from es_engine.training.problem import Problem
from es_native.cache import cache_folder

_LONGEST_TEXT = 300  # characters of a space or of a list of agents


def check_machine(pool: Pool) -> Iterator[Finding]:
    """What a job on this machine would run on. A machine without MPI is fine, so that gets no warning."""
    mpi = describe_mpi()
    yield _mpi_library(mpi["library"])
    yield _launcher(mpi["launcher"] or mpi["mpirun"])
    if pool.size > 1:
        yield _ranks(pool)
    yield Finding("shared memory", str(mpi["shared_memory"]))
    yield _kernel_cache()


def check_run(pool: Pool, request: Request) -> Iterator[Finding]:
    """Prepare the run without writing anything, describe it, and try some episodes."""
    prepared = prepare(request)
    yield _task(prepared.problem, prepared.settings)
    yield from _policies(prepared.problem, prepared.settings)
    yield from _runner(prepared.problem)
    for note in prepared.notes:
        yield Finding("note", note)
    yield from check_episodes(pool, prepared.problem, prepared.settings.seed)


def _mpi_library(library: str | None) -> Finding:
    if library:
        return Finding("MPI library", library)
    return Finding("MPI library", f"none, which --workers N does not need. For several nodes, {INSTALL_MPI}")


def _launcher(launcher: str | None) -> Finding:
    if launcher:
        return Finding("launcher", launcher)
    return Finding("launcher", "no mpirun or mpiexec on PATH; only a run on several nodes needs one")


def _ranks(pool: Pool) -> Finding:
    return Finding("ranks", f"{pool.size:,} on {counted(len(pool.ranks_per_node), 'node')}")


def _kernel_cache() -> Finding:
    folder = cache_folder()
    if folder:
        return Finding("kernel cache", str(folder))
    return Finding("kernel cache", "none, so every rank compiles at every start; set NUMBA_CACHE_DIR", "warning")


def _task(problem: Problem, settings: Settings) -> Finding:
    text = f"{settings.env}, up to {problem.limit:,} steps an episode"
    if problem.has_default_limit:
        return Finding("task", f"{text}: the default, as it states no limit; set rollout.max_steps", "warning")
    return Finding("task", text)


def _policies(problem: Problem, settings: Settings) -> Iterator[Finding]:
    for name, architecture in problem.runner_spec.architectures.items():
        if architecture.agents:
            agents = ", ".join(architecture.agents)
            yield Finding("agents", f"policy {name} controls {_one_line(agents)}")
        observations = architecture.observations
        yield Finding("observations", f"{_one_line(observations.space)} as {observations.size:,} inputs")
        actions = architecture.actions
        yield Finding("actions", f"{_one_line(actions.space)} from {actions.outputs:,} outputs")
    parameters = len(problem.policies.weights)
    yield Finding("policy", f"{settings.policy}, {parameters:,} parameters, by {settings.algorithm}")


def _runner(problem: Problem) -> Iterable[Finding]:
    if not problem.env_info.is_robot:
        return [Finding(label, text) for label, text in problem.summary()]
    from es_engine.experiments.check_model import check_robot  # This imports MuJoCo.

    return check_robot(problem)


def _one_line(value: object) -> str:
    text = " ".join(str(value).split())
    if len(text) > _LONGEST_TEXT:
        return f"{text[:_LONGEST_TEXT]}..."
    return text
