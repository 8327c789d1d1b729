"""Finding and loading optimizers, and subclasses that users write."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import es_engine as es
from es_engine.optimizers import optimizer_class, option_names
from es_engine.optimizers.base import StoredClass
from es_engine.storage import save_tree

EXAMPLE = f"{Path(__file__).parents[2]}/examples/own_optimizer.py:CrossEntropy"


class Fixed(es.OpenAIES):
    """Sets an inherited option itself, and takes one of its own by position."""

    def __init__(self, x0, boost=1.0, **options):
        super().__init__(x0, sigma=0.3 * boost, **options)


def test_an_algorithm_is_found_by_name_in_any_letter_case():
    assert optimizer_class("Sep-CMA") is es.SepCMAES
    with pytest.raises(es.UsageError, match="did you mean 'cma'"):
        optimizer_class("cmaes")
    for wrong in ("pathlib:Path", 3, es.Optimizer):
        with pytest.raises(es.UsageError, match="must"):
            optimizer_class(wrong)


def test_a_users_class_has_options_and_bounds(advance):
    cls = optimizer_class(EXAMPLE)
    assert option_names(cls) == ["elite_share", "sigma", "population", "bounds"]
    np.testing.assert_allclose(advance(cls(np.zeros(3), bounds=(-1, 0.5)), 50).mean, 0.5)


@pytest.mark.parametrize("make", [lambda x0: optimizer_class(EXAMPLE)(x0, elite_share=0.1), lambda x0: Fixed(x0, 2.0)])
def test_a_users_class_resumes(make, advance, tmp_path):
    optimizer = advance(make(np.zeros(3)), 3)
    optimizer.save(tmp_path / "own.h5")
    loaded = es.load_optimizer(tmp_path / "own.h5")
    np.testing.assert_equal(advance(loaded, 3).description(), advance(optimizer, 3).description())


def test_loading_imports_nothing(tmp_path):
    save_tree(tmp_path / "own.h5", es.ARS([0]).description() | {"module": "this", "class": "Zen"}, kind="optimizer")
    with pytest.raises(es.UsageError, match="a Zen from this; import that class"):
        es.load_optimizer(tmp_path / "own.h5")


def test_a_class_is_saved_and_found_under_its_stored_name(tmp_path):
    class Renamed(es.ARS):
        stored_as = StoredClass("former.module", "Former")

    optimizer = Renamed([0])
    description = optimizer.description()
    assert description["module"] == "former.module"
    assert description["class"] == description["state"]["algorithm"] == "Former"
    optimizer.save(tmp_path / "renamed.h5")
    assert type(es.load_optimizer(tmp_path / "renamed.h5")) is Renamed


def test_the_options_of_a_class_do_not_depend_on_its_module():
    class Moved(es.OpenAIES):
        __module__ = "es_engine.optimizers.moved"

        def __init__(self, x0, boost=1.0, **options):
            super().__init__(x0, sigma=0.3 * boost, **options)

    assert Moved([0]).options == Fixed([0]).options == {"boost": 1.0}


def test_a_subclass_of_cma_may_wrap_sample(advance):
    class Rounded(es.CMAES):
        def sample(self, rng):
            return super().sample(rng).round(1)

    rounded = Rounded(np.zeros(3), sigma=1)
    plain = es.CMAES(np.zeros(3), sigma=1)
    for _ in range(5):
        np.testing.assert_array_equal(rounded.ask(), np.round(plain.ask(), 1))
        for optimizer in (rounded, plain):
            optimizer.tell(range(7))
    np.testing.assert_array_equal(rounded.covariance, plain.covariance)


def test_cma_sends_only_its_candidates_to_the_workers():
    candidates = es.CMAES(np.zeros(100), population=100).ask()
    assert len(pickle.dumps(candidates.plan)) < 1.1 * np.asarray(candidates).nbytes
