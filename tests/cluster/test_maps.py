"""Maps, work functions and shared arrays on real ranks, when nothing goes wrong with the ranks themselves."""

import pytest


def covered(ranges):
    return [index for _, start, stop, _ in ranges for index in range(start, stop)]


@pytest.mark.parametrize(("how", "nodes", "layout"), [("mpirun", 2, [2, 2]), ("workers", 1, [3])])
def test_every_item_runs_once_on_its_own_job(start, how, nodes, layout):
    report = start("maps", how=how, nodes=nodes, ranks=sum(layout)).succeed()
    assert report["ranks_per_node"] == layout
    for ranges, total in zip(report["ranges"], [10, 1_400_000, 15_000, 2_800_000], strict=True):
        assert covered(ranges) == list(range(101))
        assert {(start % 2, seen) for _, start, _, seen in ranges} == {(0, total)}
    assert len({pid for ranges in report["ranges"] for pid, *_ in ranges}) == sum(layout)
    for fill, ranges in enumerate(report["submitted"], 1):
        assert covered(ranges) == list(range(20))
        assert {(pid == report["master"], seen) for pid, *_, seen in ranges} == {(False, fill * 50_000)}
    assert report["cancelled"].startswith("CancelledError")
    assert report["empty"] == []
    assert report["unsendable"].startswith("UsageError: the map's job cannot be sent")
    assert report["usage"]["busy_seconds"] > 0.002 * 464
    assert report["usage"]["ranks_lost"] == 0
    assert report["large"] == list(range(6))
    assert report["nested"] == [1] * sum(layout)


def test_a_large_job_is_sent_once_a_node_and_a_tiny_map_not_at_all(start):
    assert start("traffic", ranks=6, nodes=2).succeed() == {"long": 1, "tiny": 0}


@pytest.mark.parametrize(("how", "nodes", "fatal"), [("mpirun", 2, ""), ("workers", 1, "fatal")])
def test_a_node_holds_one_copy_of_an_array_until_it_is_unshared(start, how, nodes, fatal):
    report = start("sharing", fatal, how=how, nodes=nodes, ranks=4).succeed()
    length = 1 << 21
    assert len(report["views"]) == 4
    assert report["replaced"] == (1 if fatal else 0)
    assert {(total, writeable) for total, writeable, _ in report["views"]} == {(length * (length - 1) / 2, False)}
    inodes = {inode for *_, inode in report["views"]}
    assert len(inodes) == nodes
    assert "0" not in inodes
    assert 8 * length <= report["held"] < 10 * length
    assert report["left"] == 0


@pytest.mark.parametrize("how", ["mpirun", "workers"])
def test_work_functions_are_prepared_and_closed(start, how):
    job = start("hooks", ranks=2, how=how)
    report = job.succeed()
    assert report["results"] == list("aaabbb")
    assert "rank 1 failed" in report["error"]
    assert "no such thing" in report["error"]
    assert sorted(path.read_text().splitlines() for path in job.folder.glob("*.log")) == [
        ["close a", "close bad", "close b"],
        ["prepare a", "close a", "close bad", "prepare b", "close b"],
    ]


def test_errors_reach_the_master_and_leave_the_pool_usable(start):
    report = start("errors", ranks=2).succeed()
    assert report["usage"] == "UsageError: bad value"
    assert report["exit"].startswith("RankError: rank 1 failed")
    assert "result cannot be sent" in report["lock"]
    assert report["after"] == [0, 1, 2, 3]


@pytest.mark.parametrize("how", ["mpirun", "workers"])
def test_a_signal_handler_may_raise_anywhere_in_a_map(start, how):
    report = start("interruptions", how=how).succeed()
    assert report["stops"] > 50
    assert report["after"] == list(range(5, 35))


def test_a_script_opens_several_pools_and_every_rank_gets_each_outcome(start):
    job = start("script")
    job.succeed()
    results = {run: [[run, 0, False], [run, 1, False]] for run in "abd"}
    for name, split_size in [("master", 2), ("rank1", 2), ("rank2", 1)]:
        assert job.report(name) == [[3, results["a"]], [split_size, results["b"]], "mine", [3, results["d"]], 3]


@pytest.mark.slow
@pytest.mark.parametrize(("how", "nodes"), [("mpirun", 1), ("mpirun", 4), ("workers", 1)])
def test_64_ranks_share_the_work_and_sleep_when_idle(start, how, nodes):
    report = start("sleeping", 2048, how=how, ranks=64, nodes=nodes).succeed(300)
    assert len(report["loads"]) == 64
    assert 0.5 < min(report["loads"]) <= max(report["loads"]) < 1.5
    assert report["idle"] < 0.02


@pytest.mark.slow
@pytest.mark.usefixtures("namespaces")
def test_sixteen_ranks_fit_in_a_small_dev_shm(start):
    script = 'mount -t tmpfs -o size=8m none /dev/shm; "$@"'
    within = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"]
    assert start("maps", ranks=16, within=within).succeed(120)["large"] == list(range(6))
