"""NumPy's error state and the warning filters are the user's in the user's code, and only there."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import es_engine as es

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("entry", "how", "when"),
    [
        ("es-train", "alone", "import"),
        pytest.param("es-train", "mpirun", "init", marks=slow),
        pytest.param("es.minimize", "workers", "import", marks=slow),
        pytest.param("es.Sampler", "workers", "import", marks=slow),
    ],
)
def test_a_strict_module_keeps_its_state_and_breaks_nothing(start, entry, how, when):
    job = start(entry, how, "strict", when, pause=0 if how == "alone" else 0.03)
    assert job.finish(120) == 0, job.output
    if entry == "es-train":
        last_line = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
        assert -1e-199 < last_line["return_mean"] < 0


@pytest.mark.parametrize("options", [{"workers": 2, "timeout": 60}, {"on_error": "fail"}], ids=["program", "fork"])
def test_a_child_process_has_the_scripts_state(options):
    def f(x):
        return float(np.geterr()["over"] == "raise") + 2 * (
            ("error", None, EncodingWarning, None, 0) in warnings.filters
        )

    with np.errstate(over="raise"), warnings.catch_warnings(action="error", category=EncodingWarning):
        assert es.minimize(f, [0.0], max_generations=1, **options).fun == 3


def test_what_f_sets_is_kept_for_f_and_the_script_but_not_for_the_engine():
    class Watching(es.Optimizer):
        def sample(self, rng):
            return rng.normal(size=(self.population, 1))

        def update(self, candidates, scores):
            np.square(np.float64(1e-200))
            warnings.warn("from the search", RuntimeWarning, stacklevel=1)

    seen = []

    def f(x):
        seen.append((np.geterr()["under"], warnings.filters[0][0]))
        if len(seen) == 1:
            np.seterr(under="raise")
            warnings.simplefilter("ignore")
        return float(x[0])

    with np.errstate(), warnings.catch_warnings(record=True, action="always") as caught:
        es.minimize(f, [0.0], algorithm=Watching, max_generations=2)
        seen.append((np.geterr()["under"], warnings.filters[0][0]))
    assert set(seen[1:]) == {("raise", "ignore")}
    assert [str(each.message) for each in caught].count("from the search") == 2
