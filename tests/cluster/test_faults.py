"""Ranks that stop, die, hang or are merely slow."""

import pytest

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("how", "kind", "ranks", "nodes", "exit_status"),
    [
        ("mpirun", "SIGSTOP", 3, 1, "0"),
        ("tolerant", "SIGKILL", 3, 1, ""),
        ("workers", "SIGKILL", 2, 1, ""),
        pytest.param("mpirun", "SIGSTOP", 2, 1, "", marks=slow),
        pytest.param("mpirun", "SIGSTOP", 4, 2, "", marks=slow),
        pytest.param("tolerant", "SIGSTOP", 3, 1, "0", marks=slow),
        pytest.param("tolerant", "SIGKILL", 3, 1, "0", marks=slow),
        pytest.param("tolerant", "SIGKILL", 4, 2, "", marks=slow),
        pytest.param("tolerant", "SIGKILL", 2, 2, "0", marks=slow),
        pytest.param("workers", "SIGSTOP", 3, 1, "", marks=slow),
        pytest.param("workers", "SIGKILL", 4, 1, "0", marks=slow),
    ],
)
def test_a_lost_rank_changes_neither_results_nor_status(start, is_open_mpi, how, kind, ranks, nodes, exit_status):
    report = start("fault", kind, exit_status, how=how, ranks=ranks, nodes=nodes).succeed()
    is_replaced = how == "workers" and kind == "SIGKILL"
    assert report["values"] == list(range(300))
    assert (report["lost"], report["replaced"]) == ((0, 1) if is_replaced else (1, 0))
    assert report["usr1"] == (how == "tolerant" and not is_open_mpi)


@slow
@pytest.mark.parametrize("status", [1, 75])
@pytest.mark.parametrize("kind", ["SIGKILL", "SIGSTOP"])
def test_the_exit_status_survives_a_lost_rank(start, kind, status):
    assert start("fault", kind, status, how="tolerant").finish() == status


def test_an_item_that_hangs_on_one_live_rank_is_run_again(start):
    report = start("fault", "hang").succeed()
    assert (report["values"], report["lost"]) == (list(range(300)), 0)


@slow
def test_a_slow_item_is_not_lost(start):
    assert start("slow").succeed() == list(range(10))


@slow
def test_a_script_keeps_its_status_and_its_own_worker_when_the_only_other_rank_is_stopped(start):
    job = start("own_status", ranks=2)
    assert job.finish() == 3
    assert job.report() == list(range(5))


@pytest.mark.parametrize("how", ["kill", pytest.param("freeze", marks=slow)])
def test_a_poisonous_item_spares_the_master_and_costs_at_most_one_rank(start, how):
    report = start("poison", how, how="workers", ranks=4).succeed()
    assert (report["outcome"], report["after"]) == ([None, *range(1, 39), None], list(range(5)))
    assert report["lost"] + report["replaced"] <= 1


def test_a_poisonous_item_is_named_where_the_map_has_no_result_for_it(start):
    report = start("poison", "strict", how="workers").succeed()
    assert report["outcome"].startswith("LostItemError: item 7 ")
    assert (report["lost"], report["replaced"]) == (0, 1)
    assert report["after"] == list(range(5))


@pytest.mark.parametrize("how", ["mpirun", pytest.param("workers", marks=slow)])
def test_an_item_past_its_time_limit_is_lost_and_its_rank_comes_back(start, how):
    report = start("timeouts", how=how).succeed()
    assert report["values"] == [None if index in (3, 30) else index for index in range(40)]
    assert report["error"] == "LostItemError: item 0 took more than its limit of 0.2 s"
    assert report["ranks"] == 3
