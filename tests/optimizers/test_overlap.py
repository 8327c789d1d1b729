"""Optimizers with several generations in flight."""

import numpy as np
import pytest

import es_engine as es

ABLE = [es.CMAES, es.SepCMAES, es.SNES, es.OpenAIES, es.ARS, es.PGPE]


def ellipsoid(x):
    return ((x - 1) ** 2) @ np.logspace(0, 3, x.shape[-1])


@pytest.mark.parametrize("algorithm", ABLE)
def test_a_generation_is_asked_ahead_unchanged_and_saved(algorithm, advance):
    optimizer = advance(algorithm(np.zeros(4), overlap=2), 5)
    _, *ahead = [np.asarray(candidates).tolist() for candidates in optimizer.ask_ahead()]
    advance(optimizer).save("search.h5")
    loaded = es.load_optimizer("search.h5")
    assert [np.asarray(candidates).tolist() for candidates in loaded.ask_ahead()[:2]] == ahead
    assert advance(loaded, 5).mean.tobytes() == advance(optimizer, 5).mean.tobytes()


def test_a_stale_step_of_cma_against_an_independent_calculation():
    optimizer = es.CMAES(np.zeros(50), sigma=1, population=6, overlap=1)  # C is not decomposed in so few steps.
    weights = np.log(3.5 / np.arange(1, 4))
    steps = []
    for candidates in map(np.asarray, optimizer.ask_ahead()):
        steps.append(weights / weights.sum() @ candidates[:3])
        centre, sigma = optimizer.mean, optimizer.sigma
        optimizer.tell(np.arange(6))
    np.testing.assert_allclose(optimizer.mean, centre + sigma * (steps[1] - 0.7 * steps[0]))


@pytest.mark.parametrize("algorithm", ["cma", "sep-cma", "snes"])
@pytest.mark.parametrize(("overlap", "most"), [(1, 1.5), (4, 3)])
def test_stale_candidates_cost_few_generations(algorithm, overlap, most):
    def generations(overlap):
        keywords = {"algorithm": algorithm, "population": 32, "sigma": 1, "target": 1e-9, "overlap": overlap}
        return sum(es.minimize(ellipsoid, np.zeros(8), batched=True, seed=seed, **keywords).nit for seed in range(3))

    assert generations(overlap) < most * generations(0)


@pytest.mark.parametrize("algorithm", [es.OpenAIES, es.ARS, es.PGPE])
def test_a_late_gradient_still_leads_to_the_optimum(algorithm, advance):
    assert np.abs(advance(algorithm(np.zeros(20), overlap=1), 300).mean - 1).max() < 0.2


@pytest.mark.parametrize("overlap", [1, 3])
def test_sigma_does_not_shrink_on_noise(overlap, advance):
    def log_sigma(seed):
        rng = np.random.default_rng(seed)
        optimizer = es.CMAES(np.zeros(30), sigma=1, seed=seed, overlap=overlap)
        return np.log(advance(optimizer, 100, lambda x: rng.random(len(x))).sigma)

    assert abs(np.mean([log_sigma(seed) for seed in range(12)])) < 0.6  # It is -4 without the factor on the path.


def test_an_optimizer_that_cannot_weigh_stale_candidates_refuses():
    class Own(es.CMAES):
        def update(self, candidates, scores):
            super().update(candidates, scores)

    class Declared(Own):
        can_overlap = True

    for algorithm in (Own, es.optimizers.NSRES):
        with pytest.raises(es.UsageError, match=f"{algorithm.__name__} cannot"):
            algorithm(np.zeros(2), overlap=1)
    assert len(Declared(np.zeros(2), overlap=1).ask_ahead()) == 2
