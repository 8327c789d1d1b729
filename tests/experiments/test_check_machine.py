"""What `es-check` says about the machine. tests/environments/test_check.py has the checks of environments."""

from es_engine.cluster import open_master_pool
from es_engine.experiments.check import check_machine


def test_workers_get_no_warning_on_a_machine_without_mpi(monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", "absent-libmpi.so")  # mpi4py then finds no library
    with open_master_pool(2) as pool:
        findings = {finding.label: finding for finding in check_machine(pool)}
    assert findings["MPI library"].text.startswith("none, which --workers N does not need")
    assert findings["ranks"].text == "2 on 1 node"
    assert {finding.status for finding in findings.values()} == {"ok"}
