"""Which processes are ranks, and which only inherit a rank's environment."""

import os
import sys
from pathlib import Path

import pytest

from es_engine.cluster import current_launch

SRUN_SHELL = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PTY_PORT": "4000", "SLURM_TASK_PID": "1"}
PMI = {"PMI_RANK": "0", "PMI_SIZE": "3", "PMI_FD": "9"}


@pytest.mark.parametrize("ranks", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_a_rank_may_start_mpi_programs_and_still_knows_its_place(launch, is_open_mpi, ranks):
    rank_variable = "OMPI_COMM_WORLD_RANK" if is_open_mpi else "PMI_RANK"
    variables = {"RANKS": str(ranks), "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    job = launch(
        [sys.executable, Path(__file__).with_name("mpi_children.py"), rank_variable], ranks, variables=variables
    )
    assert job.finish(120) == 0, job.output
    assert job.output.count("is done") == ranks


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        pytest.param({}, None, id="typed"),
        pytest.param(PMI, None, id="typed where srun gives PMI by default"),
        pytest.param(PMI | {"MPI_LOCALRANKID": "0"}, 3, id="under a typed mpirun"),
        pytest.param({"SLURM_TASK_PID": "{pid}"}, 2, id="the task itself"),
        pytest.param(PMI | {"SLURM_TASK_PID": "{group}"}, 3, id="started by the task's script"),
        pytest.param({"SLURM_PROCID": "1"}, 2, id="another task"),
    ],
)
def test_a_command_in_sruns_shell_is_no_rank(monkeypatch, variables, size):
    for name, value in (SRUN_SHELL | variables).items():
        monkeypatch.setenv(name, value.format(pid=os.getpid(), group=os.getpgrp()))
    launch = current_launch()
    assert (launch and launch.size) == size
