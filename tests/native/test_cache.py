"""The disk cache of kernels: what it gives back, and what it removes."""

import os
import subprocess
import sys
import time

import pytest

from es_native.cache import cache_folder, read_cached, write_cached

DAY = 24 * 60 * 60


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, for this process and for those that it starts."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    cache_folder.cache_clear()
    yield cache_folder()
    cache_folder.cache_clear()


def make_old(path, days):
    """Create the file if it is missing, and date it so many days back."""
    path.touch()
    then = time.time() - days * DAY
    os.utime(path, (then, then))
    return path


def start_writer(key):
    """A process evicts only at its first write, so each eviction needs a new process."""
    code = f"from es_native.cache import write_cached; write_cached({key!r}, b'code')"
    return subprocess.Popen([sys.executable, "-c", code])


def test_a_damaged_file_counts_as_missing(folder):
    write_cached("key", b"code")
    assert read_cached("key") == b"code"
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert read_cached("key") is None


def test_a_write_removes_only_the_caches_own_files_that_are_a_month_old(folder):
    removed = [make_old(folder / "orphan.kernel", 31), make_old(folder / "killed.part", 31)]
    kept = [make_old(folder / "recent.kernel", 29), make_old(folder / "notes.txt", 400)]
    assert read_cached("key") is None
    assert all(path.exists() for path in removed)

    write_cached("key", b"code")
    assert not any(path.exists() for path in removed)
    assert all(path.exists() for path in kept)


def test_an_old_kernel_that_is_still_read_stays_while_several_processes_evict(folder):
    write_cached("used", b"code")
    write_cached("unused", b"code")
    for number in range(500):
        (folder / f"{number}.kernel").touch()
    for path in folder.iterdir():
        make_old(path, 40)
    assert read_cached("used") == b"code"

    writers = [start_writer("new") for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert read_cached("used") == b"code"
    assert read_cached("new") == b"code"
    assert read_cached("unused") is None
    assert len(list(folder.iterdir())) == 2


def test_a_file_that_cannot_be_removed_does_not_stop_the_write(folder):
    (folder / "folder.kernel").mkdir()
    make_old(folder / "folder.kernel", 40)
    (folder / "dangling.kernel").symlink_to(folder / "nowhere")
    orphan = make_old(folder / "orphan.kernel", 40)
    write_cached("key", b"code")
    assert read_cached("key") == b"code"
    assert not orphan.exists()


def test_a_cache_that_has_become_unwritable_is_harmless(folder):
    folder.rmdir()
    folder.touch()  # unlike a change of permissions, this stops root too
    write_cached("key", b"code")
    assert read_cached("key") is None
