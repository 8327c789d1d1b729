"""What a compute node may lack, and what a rank may take of it."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import es_engine
import es_native
from es_engine.cluster import one_thread_variables

slow = pytest.mark.slow
PRIVATE = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]


@pytest.mark.usefixtures("namespaces")
@pytest.mark.slow
def test_a_table_larger_than_dev_shm_works_and_nothing_is_left_there(runs, tmp_path, monkeypatch):
    for name in one_thread_variables():
        monkeypatch.delenv(name, raising=False)
    script = 'mount -t tmpfs -o size=64m none /dev/shm; "$@"; ls -A /dev/shm >left'
    flags = ["--set", "optimizer.table_size=25e6"]
    job = runs.start(*flags, trouble="describe", how="mpirun", ranks=2, within=[*PRIVATE, script, "sh"])
    assert job.finish() == 0, job.output
    assert (tmp_path / "left").read_text() == ""
    for rank in (0, 1):
        thread_counts = json.loads((tmp_path / f"threads-{rank}.json").read_text())
        assert set(thread_counts) == {1}


@slow
@pytest.mark.usefixtures("namespaces")
def test_a_killed_job_leaves_nothing_in_dev_shm(runs, tmp_path):
    script = 'mount -t tmpfs none /dev/shm; "$@" || true; ls -A /dev/shm >left'
    job = runs.start(trouble="SIGKILL", how="mpirun", ranks=2, within=[*PRIVATE, script, "sh"])
    job.finish()
    assert (tmp_path / "struck").exists()
    assert (tmp_path / "left").read_text() == ""


@slow
@pytest.mark.usefixtures("namespaces")
@pytest.mark.parametrize("how", ["mpirun", "workers"])
def test_a_read_only_install_and_home_work(runs, tmp_path, how):
    for name in ("home", "temporary"):
        (tmp_path / name).mkdir()
    folders = [tmp_path / "home", sys.prefix, *(Path(package.__file__).parent for package in (es_engine, es_native))]
    quoted = [shlex.quote(str(folder)) for folder in folders]
    script = "".join(f"mount --bind -o ro {folder} {folder}; " for folder in quoted)
    variables = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "temporary")}
    variables |= {"XDG_CACHE_HOME": "", "NUMBA_CACHE_DIR": ""}
    job = runs.start(trouble="calm", how=how, ranks=2, variables=variables, within=[*PRIVATE, script + '"$@"', "sh"])
    assert job.finish(180) == 0, job.output
    assert list((tmp_path / "temporary").glob("es-engine-*/*.kernel"))
    runs.assert_undisturbed()


@slow
def test_sixteen_ranks_share_a_cold_and_then_a_damaged_kernel_cache(runs, tmp_path):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for generations in (30, 60):
        job = runs.start(trouble="calm", how="mpirun", ranks=16, variables=variables, generations=generations)
        assert job.finish(600) == 0, job.output
        kernels = sorted((tmp_path / "cache/es-engine").iterdir())
        assert {path.suffix for path in kernels} == {".kernel"}
        for index, path in enumerate(kernels):
            content = path.read_bytes()
            damaged_forms = [b"", content[: len(content) // 2], content[:-99] + bytes(99)]
            path.write_bytes(damaged_forms[index % len(damaged_forms)])
    runs.assert_undisturbed(60)


@slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_no_file_of_the_run_or_the_kernel_cache_is_ever_locked(runs, tmp_path):
    within = ["strace", "--follow-forks", "--seccomp-bpf", "--decode-fds=path", "--trace=flock,fcntl", "--output=calls"]
    for generations in (3, 6):
        assert runs.start(how="mpirun", ranks=2, within=within, generations=generations).finish(120) == 0
        locked = re.findall(r"<(.*)>.*(?:LOCK_|SETLK)", (tmp_path / "calls").read_text())
        assert locked
        assert [path for path in locked if not path.startswith(("/memfd:", "/dev/shm/"))] == []
