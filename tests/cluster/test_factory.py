"""The choice of a pool, and the refusals."""

import os
import subprocess
import sys

import pytest

from es_engine.cluster import RankError, describe_mpi, launcher_rank, one_thread_variables, open_pool
from es_engine.errors import UsageError


def python(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_a_lone_process_loads_neither_mpi_nor_numpy():
    code = "import sys, es_engine.cluster as c; print(c.open_pool().advice, {'mpi4py', 'numpy'} & set(sys.modules))"
    assert python(code).endswith("--workers N set()\n")


def test_the_lone_pool_maps_and_reports_errors():
    with open_pool() as pool:
        with pytest.raises(UsageError, match="install"):
            pool.map(None, 1)
        pool.install(lambda divisor, start, stop: [index // divisor for index in range(start, stop)])
        assert [value for part in pool.submit(2, 5, grain=2).result() for value in part] == [0, 0, 1, 1, 2]
        with pytest.raises(RankError, match=r"(?s)rank 0 failed.*ZeroDivisionError"):
            pool.map(0, 5)


@pytest.mark.parametrize("workers", [0, -1, 2.5, "4", True, 10**6])
def test_an_impossible_number_of_workers_is_refused(workers):
    with pytest.raises(UsageError, match=f"from 1 to 1024, got {workers!r}"):
        open_pool(workers)


def test_workers_under_a_launcher_are_refused_once(start):
    job = start("maps", variables={"SCENARIO_WORKERS": "2"})
    assert job.finish() == 1
    assert job.output.count("UsageError: workers=2 starts ranks of its own") == 1


def test_without_mpi_the_advice_is_still_to_add_workers(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert open_pool().advice == "running on one core; for more, add --workers N"


def test_a_launcher_without_a_library_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path / "libmpi.so"))
    assert describe_mpi()["library"] is None
    output = python("from es_engine.cluster import open_pool; open_pool()", PMI_RANK="0", PMI_SIZE="2")
    assert "UsageError: ranks that a launcher starts need an MPI library" in output
    assert "pip install mpich" in output


def test_separate_jobs_of_one_rank_are_refused(start):
    job = start("maps", how="alone", variables={"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"})
    assert job.finish() == 1
    assert "srun started 4 processes" in job.output
    assert "--mpi=pmi2" in job.output


def test_a_batch_script_is_no_launcher(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert open_pool().size == 1
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "3")
    assert launcher_rank() == 3


def test_the_library_is_described():
    found = describe_mpi()
    assert found["library"].startswith(("MPICH", "Open MPI"))
    assert (found["launcher"], found["shared_memory"]) == (None, "memfd")


def test_thread_limits_reach_a_loaded_blas_and_keep_the_users_values(monkeypatch):
    for name in one_thread_variables():
        monkeypatch.delenv(name, raising=False)
    code = (
        "import os, numpy, threadpoolctl, es_engine.cluster as c; c.limit_threads();"
        "print({pool['num_threads'] for pool in threadpoolctl.threadpool_info()}, os.environ['NUMBA_NUM_THREADS'])"
    )
    assert python(code, NUMBA_NUM_THREADS="3") == "{1} 3\n"
