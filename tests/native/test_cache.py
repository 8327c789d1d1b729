"""The disk cache of kernels: what it gives back, and what it removes."""

import os
import subprocess
import sys
import time

import pytest

from es_native import cache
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
    """A process evicts at its first write, and then only after many more."""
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


def test_the_least_recently_used_files_go_when_the_cache_is_too_large(folder):
    write_cached("used", b"code")
    (used,) = folder.iterdir()
    make_old(used, 20)
    large = [folder / f"{days}.kernel" for days in range(2, 7)]
    for path in large:
        with open(path, "wb") as file:
            file.truncate(100_000_000)  # a hole, which takes no room
        make_old(path, int(path.stem))
    assert read_cached("used") == b"code"

    assert start_writer("new").wait() == 0
    assert [path.exists() for path in large] == [True, True, False, False, False]
    assert used.exists()


def test_one_process_that_makes_many_models_cannot_grow_the_cache_without_bound(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 20_000)
    monkeypatch.setattr(cache, "_BYTES_BETWEEN_EVICTIONS", 5_000)
    for model in range(100):
        write_cached(f"model {model}", bytes(1_000))
    assert 15_000 < sum(path.stat().st_size for path in folder.iterdir()) < 27_000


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
