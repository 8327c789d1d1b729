"""What holds for every optimizer."""

import copy
import pickle
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import tomli_w
from numpy.testing import assert_array_equal, assert_equal
from threadpoolctl import threadpool_info, threadpool_limits

import es_engine as es
from es_engine.optimizers import NSES, option_names
from es_engine.optimizers.restarts import restart

pytestmark = pytest.mark.filterwarnings("error")

X0 = np.linspace(-1, 0, 6)
BEHAVIOURS = np.arange(16.0).reshape(8, 2) ** 2  # only novelty search reads them


def numbers(tree):
    """All the numbers in a state, as one list."""
    if isinstance(tree, dict):
        return numbers(list(tree.values()))
    if isinstance(tree, list):
        return [number for part in tree for number in numbers(part)]
    if tree is None or isinstance(tree, str):
        return []
    return np.ravel(tree).tolist()


def told(cls, fitness, **options):
    """A new optimizer after one generation with this fitness."""
    optimizer = cls(X0, population=8, **options)
    optimizer.ask()
    optimizer.tell(fitness, behaviours=BEHAVIOURS)
    return optimizer


def test_a_seed_fixes_the_candidates_and_leaves_the_global_generator_alone(cls, advance):
    before = np.random.get_state()  # noqa: NPY002

    def candidates(seed):
        return np.asarray(advance(cls(X0, seed=seed), 3).ask())

    of_seed_0 = candidates(0)
    assert_array_equal(of_seed_0, candidates(0))
    assert (of_seed_0 != candidates(1)).all()
    assert (of_seed_0 != candidates(None)).all()
    assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_the_callers_arrays_are_neither_changed_nor_kept(cls, advance):
    given = {
        "x0": X0.copy(),
        "lower": np.full(6, -0.9),
        "fitness": np.array([1, np.nan, 3, 2, np.inf, 0, 5, 4]),
        "indices": np.arange(8),
        "behaviours": BEHAVIOURS.copy(),
    }
    copies = copy.deepcopy(given)
    optimizer = cls(given["x0"], population=8, bounds=(given["lower"], 2))
    for candidate in optimizer.ask():
        candidate[:] = 7
    np.asarray(optimizer.ask())[:] = 7
    optimizer.tell(given["fitness"], given["indices"], behaviours=given["behaviours"])
    assert_equal(given, copies)

    for array in [*given.values(), optimizer.mean, optimizer.best, optimizer.state()["centre"]]:
        array[:] = 7
    untouched = told(cls, copies["fitness"], bounds=(copies["lower"], 2))
    assert_equal(advance(optimizer).description(), advance(untouched).description())


@pytest.mark.parametrize("x0", [[0, 2, -1], (0.0, 2.0, -1.0), np.array([0, 2, -1]), np.array([0, 9, 2, 9, -1.0])[::2]])
def test_lists_and_integers_are_float64(cls, x0, advance):
    mean = advance(cls(x0), 2).mean
    assert mean.dtype == np.float64
    assert_array_equal(mean, advance(cls(np.array([0.0, 2.0, -1.0])), 2).mean)


def test_float32_stays_float32(cls, advance):
    optimizer = advance(cls(X0.astype(np.float32)))
    assert {array.dtype for array in (optimizer.mean, optimizer.best, optimizer.ask()[0])} == {np.dtype(np.float32)}


def test_candidates_are_a_sequence(cls):
    optimizer = cls(X0, population=8)
    candidates = optimizer.ask()
    matrix = np.asarray(candidates)
    assert matrix.shape == candidates.shape == (8, 6)
    assert_array_equal(list(candidates), matrix)
    assert_array_equal(optimizer.ask(), matrix)
    for index in (0, np.int64(7), -1, slice(1, 7, 2), slice(0, 0), [5, 0, 5], matrix[:, 0] > -1, (2, 3)):
        assert_array_equal(candidates[index], matrix[index])
    with pytest.raises(IndexError, match="no candidate 8"):
        candidates[8]
    optimizer.tell(range(8), behaviours=BEHAVIOURS)
    assert_array_equal(candidates, matrix)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bounds", [None, (-1.05, 0.05)])
def test_a_pickled_plan_gives_the_same_bits_however_it_is_cut(cls, dtype, bounds, advance):
    candidates = advance(cls(X0.astype(dtype), population=8, bounds=bounds)).ask()
    plan = pickle.loads(pickle.dumps(candidates.plan))
    for out in (np.zeros((8, 6), np.float32), np.zeros((8, 6))):
        for start, stop in [(0, 1), (1, 1), (1, 4), (4, 8)]:
            plan.fill(start, stop, out[start:])
        assert_array_equal(out, np.asarray(candidates).astype(out.dtype))
    with pytest.raises(IndexError):
        plan.fill(4, 9, out)
    with pytest.raises(ValueError, match="do not fit"):
        plan.fill(0, 8, np.zeros((8, 5)))


def test_directions_mirror_each_other(cls):
    fitness = np.array([3, np.nan, -np.inf, 0, 1, np.inf, 2, 2])
    down = told(cls, fitness, direction="min")
    up = told(cls, -fitness, direction="max")
    assert_array_equal(down.mean, up.mean)
    assert (down.best_fitness, up.best_fitness) == (-np.inf, np.inf)


@pytest.mark.parametrize("direction", ["min", "max"])
@pytest.mark.parametrize("size", [1e-300, 1.0, 2e307])
def test_nan_and_infinities_never_reach_the_state(cls, direction, size):
    fitness = size * np.array([8, np.nan, -np.inf, 0, -8, np.inf, 2, 1])
    variants = [{}]
    if "shaping" in option_names(cls):
        variants += [{"shaping": name} for name in ("ranks", "zscore", "raw")]
    for options in variants:
        optimizer = told(cls, fitness, direction=direction, **options)
        assert np.isfinite(numbers(optimizer.state() | {"best_fitness": 0})).all()
        assert np.isfinite(optimizer.ask()).all()


@pytest.mark.parametrize("cls", [es.OpenAIES, es.PGPE, es.SNES, es.CMAES, es.SepCMAES, es.LMMAES, es.GA])
@pytest.mark.parametrize(("direction", "worst"), [("min", 99), ("max", -99)])
def test_nan_ranks_worst_and_infinities_where_they_belong(cls, direction, worst):
    odd = told(cls, [3, np.nan, -np.inf, 0, 1, np.inf, 2, 4], direction=direction)
    assert_array_equal(odd.mean, told(cls, [3, worst, -50, 0, 1, 50, 2, 4], direction=direction).mean)


@pytest.mark.parametrize(("direction", "worst"), [("min", np.inf), ("max", -np.inf)])
def test_the_search_leaves_a_failure_and_approaches_an_infinite_success(cls, direction, worst):
    if cls is es.GA:  # It takes no step, but keeps the better candidate.
        for fitness, better in [([np.nan, 1], 1), ([np.nan, worst], 1), ([worst, 1], 1), ([-worst, 1], 0)]:
            optimizer = cls(np.zeros(200), population=2, direction=direction)
            candidates = optimizer.ask()
            optimizer.tell(fitness)
            assert_array_equal(optimizer.mean, candidates[better])
        return
    for odd, rest, sign in [(np.nan, 1, -1), (np.nan, worst, -1), (worst, 1, -1), (-worst, 1, 1)]:
        if cls is NSES and not np.isnan(odd):  # it sees fitness only as a failure
            continue
        optimizer = cls(np.zeros(200), population=2, direction=direction)
        first = optimizer.ask()[0]
        optimizer.tell([odd, rest], behaviours=[0, 0])
        if sign > 0:
            assert optimizer.mean @ first > 0
        else:
            assert optimizer.mean @ (optimizer.best - first) > 0


def test_a_generation_of_nan_warns_and_takes_no_step(cls, advance):
    optimizer = advance(cls(X0, population=8), 2)
    skipper = copy.deepcopy(optimizer)
    before = (optimizer.mean, optimizer.sigma, optimizer.best_fitness)
    first = np.asarray(optimizer.ask())
    with pytest.warns(RuntimeWarning, match="NaN"):
        optimizer.tell([np.nan] * 8, behaviours=BEHAVIOURS)
    assert_equal((optimizer.mean, optimizer.sigma, optimizer.best_fitness), before)
    assert (np.asarray(optimizer.ask()) != first)[:-1].all()  # The last one of ga is its elite.

    for _ in range(10):
        assert not skipper.stop()
        skipper.ask()
        skipper.skip()
    assert [reason.split(":")[0] for reason in skipper.stop()] == ["failed"]
    assert not advance(skipper).stop()


def test_equal_fitness_moves_nothing(cls):
    optimizer = cls(X0, population=6)
    for _ in range(10):
        assert not optimizer.stop()
        optimizer.ask()
        optimizer.tell([0.1] * 6, behaviours=np.full((6, 3), 0.3))
    assert_equal((optimizer.mean, optimizer.sigma), (X0, 0.1))
    assert [reason.split(":")[0] for reason in optimizer.stop()] == ([] if cls.uses_behaviour else ["flat"])


@pytest.mark.parametrize(("direction", "pick"), [("min", np.nanargmin), ("max", np.nanargmax)])
def test_best_follows_raw_fitness(cls, direction, pick):
    optimizer = cls(X0, population=8, direction=direction)
    assert optimizer.best is None
    fitness = np.random.default_rng(1).normal(size=(5, 8))
    fitness[:, 0] = np.nan
    seen = []
    for row in fitness:
        seen.extend(optimizer.ask())
        optimizer.tell(row, behaviours=BEHAVIOURS)
    assert_equal((optimizer.best, optimizer.best_fitness), (seen[pick(fitness)], fitness.flat[pick(fitness)]))
    assert (optimizer.generation, optimizer.evaluations) == (5, 40)


def test_results_may_come_in_any_order(cls):
    fitness = np.array([3.0, 1, 4, 1, 5, 9, 2, 6])
    order = [5, 2, 7, 0, 1, 6, 3, 4]
    optimizer = cls(X0, population=8)
    optimizer.ask()
    optimizer.tell(fitness[order], indices=order, behaviours=BEHAVIOURS[order])
    assert_equal(optimizer.state(), told(cls, fitness).state())


def test_a_bad_tell_says_why_and_changes_nothing(cls):
    optimizer = cls(X0, population=8)
    with pytest.raises(es.UsageError, match="without an ask"):
        optimizer.tell(range(8), behaviours=BEHAVIOURS)
    optimizer.ask()
    for fitness, indices, message in [
        (range(7), None, "expected 8 .* got length 7"),
        (np.ones((4, 2)), None, r"got shape \(4, 2\)"),
        (1.0, None, "expected 8"),
        ([None] * 8, None, "real numbers"),
        (["1"] * 8, None, "real numbers"),
        (range(8), [0, 1, 2, 3, 4, 5, 6, 6], r"repeated: \[6\], missing: \[7\]"),
        (range(8), range(1, 9), "0 to 7, got 8"),
        (range(8), range(-1, 7), "0 to 7, got -1"),
        (range(8), np.arange(8) / 2, "got 0.5"),
        (range(8), range(7), "indices of length 8"),
    ]:
        with pytest.raises(es.UsageError, match=message):
            optimizer.tell(fitness, indices, behaviours=BEHAVIOURS)
    optimizer.tell((value for value in range(8)), behaviours=BEHAVIOURS)
    with pytest.raises(es.UsageError, match="without an ask"):
        optimizer.tell(range(8), behaviours=BEHAVIOURS)
    assert_equal(optimizer.state(), told(cls, range(8)).state())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_optimum_outside_the_bounds_is_approached_from_inside(cls, dtype):
    lower, upper = np.array([-0.3, -np.inf, -0.7, -5]), np.array([0.3, 0.1, np.inf, 5])
    optimizer = cls(np.zeros(4, dtype), bounds=(lower, upper))
    for _ in range(200):
        matrix = np.asarray(optimizer.ask(), float)
        points = np.vstack([matrix, optimizer.mean])
        assert ((lower <= points) & (points <= upper)).all()
        optimizer.tell(((matrix - [2, 2, -2, 0.5]) ** 2).sum(axis=1), behaviours=np.zeros(len(matrix)))
    if cls is not NSES:  # which ignores fitness
        np.testing.assert_allclose(optimizer.mean, [0.3, 0.1, -0.7, 0.5], atol=0.05)


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("generations", [0, 7])
def test_a_saved_optimizer_continues_to_the_bit(cls, asked, generations, advance, tmp_path):
    extras = {"agents": 3, "learning_rate_final": 0.001, "schedule_generations": 9, "restarts": 1}
    options = {name: value for name, value in extras.items() if name in option_names(cls)}
    x0 = X0.astype(np.float32 if asked else float)
    optimizer = advance(cls(x0, seed=None, population=8, bounds=(-2, [0.5] * 6), **options), generations)
    if asked:
        optimizer.ask()
    optimizer.save(tmp_path / "optimizer.h5")
    loaded = es.load_optimizer(tmp_path / "optimizer.h5")
    assert type(loaded) is cls
    for each in (optimizer, loaded):
        if asked:
            each.tell(range(8), behaviours=BEHAVIOURS)
        advance(each, 5)
    assert_equal(loaded.description(), optimizer.description())


def test_an_update_does_not_depend_on_what_was_drawn_last(cls, advance):
    plain = advance(cls(X0, population=8), 2)
    disturbed = copy.deepcopy(plain)
    scores = np.array([3.0, 1, 4, 1.5, 5, 9, 2, 6])
    for optimizer in (plain, disturbed):
        candidates = optimizer.ask()
        if optimizer is disturbed:
            state = optimizer.state()
            optimizer.skip()
            assert (np.asarray(optimizer.ask()) != np.asarray(candidates))[:-1].all()
            optimizer.load_state(state)
        optimizer.behaviours = BEHAVIOURS
        before = optimizer.mean
        optimizer.update(candidates, scores)
        assert (optimizer.mean != before).all()
    assert_equal(disturbed.state(), plain.state())


def test_a_subclass_may_turn_the_candidates_into_a_matrix(cls):
    class MatrixFromAsk(cls):
        def ask(self):
            return np.asarray(super().ask())

    class MatrixToUpdate(cls):
        def update(self, candidates, scores):
            super().update(np.asarray(candidates), scores)

    expected = numbers(told(cls, np.arange(8)).state())
    assert numbers(told(MatrixFromAsk, np.arange(8)).state()) == expected
    assert numbers(told(MatrixToUpdate, np.arange(8)).state()) == expected


def test_a_pickled_optimizer_can_finish_its_generation(cls):
    optimizer = cls(X0, population=8)
    optimizer.ask()
    copied = pickle.loads(pickle.dumps(optimizer))
    copied.tell(range(8), behaviours=BEHAVIOURS)
    assert_equal(copied.state(), told(cls, range(8)).state())


def test_a_restart_equals_a_new_optimizer(cls, advance):
    options = {"direction": "max", "bounds": (-2, 0.5), **cls.training_defaults}
    optimizer = advance(cls(X0, seed=1, **options), 3)
    optimizer.ask()
    restart(optimizer, X0, seed=2)
    new = cls(X0, seed=2, **options)
    assert vars(optimizer).keys() == vars(new).keys()
    assert_equal(optimizer.description(), new.description())
    assert_equal(advance(optimizer, 3).description(), advance(new, 3).description())


def test_a_foreign_state_is_refused(cls):
    with pytest.raises(es.UsageError, match=r"with 3 parameters; expected .* with 6"):
        cls(X0).load_state(cls([0, 0, 0]).state())


def test_options_survive_toml(cls, advance):
    optimizer = cls(X0, bounds=(None, np.ones(6)), **cls.training_defaults)
    rebuilt = cls(X0, **tomllib.loads(tomli_w.dumps(optimizer.options)))
    assert set(optimizer.options) <= set(option_names(cls))
    assert_equal(advance(rebuilt, 2).description(), advance(optimizer, 2).description())


def test_every_option_refuses_nonsense_by_name(cls):
    for name in [*option_names(cls), "seed", "direction"]:
        wrong_type = 2 if name in ("mirrored", "bipop", "adapt_learning_rates") else True
        for value in ("x", wrong_type, -1, np.nan, np.inf, 10**5000, [1], {}, 1j):
            with pytest.raises(es.UsageError, match=name):
                cls(X0, **{name: value})
    with pytest.raises(es.UsageError, match="did you mean 'sigma'"):
        cls(X0, sigma0=1)
    for x0 in ([], 1.0, [[]], [1, [2]], [np.nan], [np.inf], ["1"], None, [1j]):
        with pytest.raises(es.UsageError, match="x0"):
            cls(x0)
    for bounds in [(1, 0), (np.inf, np.inf), (np.nan, 1), ([0, 0], 1), [(0, 1)] * 5, [(1, 0)] * 6]:
        with pytest.raises(es.UsageError, match="bounds"):
            cls(X0, bounds=bounds)
    assert cls(X0, bounds=np.transpose([(0, 1)] * 6)).options["bounds"] == [[0] * 6, [1] * 6]


def test_growth_keeps_the_earlier_candidates(cls):
    optimizer = cls(X0, population=8)
    first = np.asarray(optimizer.ask())
    if not cls.can_grow:
        with pytest.raises(es.UsageError, match="cannot grow"):
            optimizer.grow()
        return
    optimizer.grow()
    grown = np.asarray(optimizer.grow())
    assert_array_equal(grown[:8], first)
    assert len(np.unique(grown, axis=0)) == 24
    resumed = cls(X0, population=8)
    resumed.load_state(optimizer.state())
    for each in (optimizer, resumed):
        each.tell(grown.sum(axis=1), behaviours=grown)
    assert_equal(resumed.state(), optimizer.state())
    assert (optimizer.evaluations, len(optimizer.ask())) == (24, 8)


def test_the_smallest_problem(cls, advance):
    optimizer = advance(cls([0.0], population=2, sigma=0.3), 100)
    assert optimizer.best_fitness < (1.0 if cls.uses_behaviour else 0.01)


def test_the_callers_blas_threads_change_nothing_and_are_given_back(cls, advance):
    dimension = 150 if cls is es.CMAES else 20_000  # large enough for BLAS to use threads
    states = []
    for threads in (1, 3):
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            states.append(advance(cls(np.zeros(dimension), population=100), 3).state())
            assert threadpool_info() == before
    assert_equal(*states)


def test_ask_and_tell_load_neither_mpi_nor_tensorflow():
    script = """
import sys, es_engine as es
for cls in es.OpenAIES, es.ARS, es.PGPE, es.SNES, es.CMAES, es.SepCMAES:
    optimizer = cls([0.0, 1.0])
    optimizer.tell([x @ x for x in optimizer.ask()])
print(sorted({"mpi4py", "tensorflow", "gymnasium", "h5py"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
