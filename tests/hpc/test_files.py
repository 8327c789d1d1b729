"""Damaged, foreign and old files, and a disk without room."""

import h5py
import pytest

from es_engine.errors import UsageError


def flip_a_bit(content):
    at = content.index(b'"generation"')
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("damage", [lambda content: content[: len(content) // 2], lambda _: b"", flip_a_bit])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(runs, damage):
    runs.train(10)
    path = runs.folder / "checkpoint.h5"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(RuntimeWarning, match=r"checkpoint\.h5 is damaged.*the checkpoint before it"):
        runs.train()
    runs.assert_undisturbed()


def test_a_newer_or_foreign_file_is_refused_by_name_and_kept(runs):
    runs.train(2)
    path = runs.folder / "checkpoint.h5"
    for attribute, value, complaint in [("format_version", 2, "has format version 2"), ("format", "x", "is an HDF5")]:
        with h5py.File(path, "r+") as file:
            file.attrs[attribute] = value
        content = path.read_bytes()
        with pytest.raises(UsageError, match=rf"checkpoint\.h5 {complaint}"):
            runs.train()
        assert path.read_bytes() == content


@pytest.mark.usefixtures("namespaces")
@pytest.mark.parametrize("every", ["0", pytest.param("1h", marks=pytest.mark.slow)])
def test_a_full_disk_ends_the_run_with_its_last_checkpoint_intact(runs, tmp_path, every):
    """The first interval runs out of room in a checkpoint, and the second in the metrics."""
    script = 'mkdir run; mount -t tmpfs -o size=64k none run; "$@"; status=$?; cp -r run copy; exit $status'
    within = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    job = runs.start("--checkpoint-every", every, generations=10**6, within=within)
    assert job.finish() == 1
    assert "No space left on device" in job.output.splitlines()[-1]
    assert "intact" in job.output
    assert "Traceback" not in job.output
    generations = len(runs.lines("copy")) + 2
    runs.train(generations, "copy")
    runs.assert_undisturbed(generations, "copy")
