"""What the environment says about the launcher that started this process. Loads no MPI."""

import os


def launcher_rank() -> int:
    """This process's rank according to its launcher, or 0 without one."""
    for name in ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"):
        if os.environ.get(name, "").isdigit():
            return int(os.environ[name])
    return 0
