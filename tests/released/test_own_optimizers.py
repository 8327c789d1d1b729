"""Subclasses of `Optimizer` that users wrote for release 0.1.0 work in all three ways."""

import numpy as np
import pytest
import released_cases as cases
from released_user import CrossEntropy, Leftovers, LoggedCMA, bowl

import es_engine as es

OPTIONS = {CrossEntropy: {"elite_share": 0.5}, Leftovers: {}, LoggedCMA: {"restarts": 2, "label": "mine"}}
each_class = pytest.mark.parametrize("cls", OPTIONS)


def new(cls):
    return cls(cases.X0, sigma=0.5, population=12, **OPTIONS[cls])


@each_class
def test_ask_repeats_until_tell(cls):
    optimizer = new(cls)
    first = np.array(optimizer.ask())
    np.testing.assert_array_equal(optimizer.ask(), first)
    optimizer.tell([bowl(x) for x in first])
    assert not np.array_equal(optimizer.ask(), first)
    assert (optimizer.generation, optimizer.evaluations) == (1, 12)
    assert optimizer.best_fitness == bowl(optimizer.best) == min(map(bowl, first))


@each_class
def test_tell_takes_indices_and_needs_an_ask(cls):
    ordered = new(cls)
    cases.advance(ordered, 1)
    backwards = new(cls)
    with pytest.raises(es.UsageError):
        backwards.tell(np.zeros(12))
    fitness = [bowl(x) for x in backwards.ask()]
    backwards.tell(fitness[::-1], np.arange(12)[::-1])
    assert cases.optimizer_facts(backwards) == cases.optimizer_facts(ordered)


@each_class
@pytest.mark.parametrize("asked", [False, True])
def test_a_saved_optimizer_goes_on_to_the_bit(cls, asked):
    optimizer = new(cls)
    cases.advance(optimizer, 3)
    if asked:
        optimizer.ask()
    optimizer.save("optimizer.h5")
    loaded = es.load_optimizer("optimizer.h5")
    for each in (optimizer, loaded):
        if asked:
            each.tell(np.arange(12))
        cases.advance(each, 3)
    assert type(loaded) is cls
    assert cases.optimizer_facts(loaded) == cases.optimizer_facts(optimizer)


@each_class
def test_minimize_is_the_loop_of_ask_and_tell(cls):
    optimizer = new(cls)
    cases.advance(optimizer, 30)
    keywords = {"algorithm": cls, "sigma": 0.5, "population": 12, "checkpoint": "search.h5", **OPTIONS[cls]}
    es.minimize(bowl, cases.X0, max_generations=10, **keywords)
    result = es.minimize(bowl, cases.X0, max_generations=30, **keywords)
    assert result.fun == optimizer.best_fitness < 0.1
    assert cases.optimizer_facts(es.load_optimizer("search.h5")) == cases.optimizer_facts(optimizer)


@each_class
def test_a_run_resumes_to_the_bit(cls, outcome):
    settings = cases.ES | {"algorithm": cls, "optimizer": OPTIONS[cls], "quiet": True}
    run = es.train(**settings, generations=4, out="whole")
    es.train(**settings, generations=2, out="parts")
    es.train("parts", generations=4, quiet=True)
    assert outcome("parts") == outcome("whole")
    assert all(line["update_size"] > 0 for line in run.metrics)
    cases.assert_holds(run.settings["optimizer"], OPTIONS[cls])


def test_a_subclass_keeps_its_state_across_restarts():
    optimizer = new(LoggedCMA)
    cases.advance(optimizer, 21, lambda x: 1.0)
    assert type(optimizer) is LoggedCMA
    assert optimizer.population == 48
    assert optimizer.log["label"] == "mine"
    assert len(optimizer.log["populations"]) == 21
    assert sorted(set(optimizer.log["populations"]))[:2] == [12, 24]


def test_a_subclass_may_use_the_names_of_later_features():
    class Own(es.CMAES):
        def __init__(self, x0, *, overlap=0.5, **options):
            super().__init__(x0, **options)
            self.overlap = overlap
            self.space = self.feasibility = self._later = self._categories = np.eye(2)

        def _restart(self):
            raise AssertionError

        _learn = _restart

    keywords = {"restarts": 1, "max_evaluations": 3000}
    own = es.minimize(np.linalg.norm, np.ones(2), algorithm=Own, overlap=0.3, checkpoint="own.h5", **keywords)
    np.testing.assert_equal(dict(own), dict(es.minimize(np.linalg.norm, np.ones(2), **keywords)))
    assert es.load_optimizer("own.h5").overlap == 0.3
