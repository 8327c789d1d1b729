"""`overlap` in training: a run is still a function of its settings and its seed."""

import pytest

import es_engine as es

# Each of these changes between two generations, so one that is in flight must keep what it began with.
CHANGING = {
    "algorithm": "openai",
    "population": 8,
    "whitening": 0.5,
    "rollout": {"first_max_steps": 20, "growth_steps": 2000},
    "restart": {"patience": 9000, "gain": 100},
    "eval_every": 4,
    "eval_episodes": 2,
    "quiet": True,
}


@pytest.mark.parametrize("overlap", [1, 2])
def test_a_resumed_run_on_more_ranks_repeats_to_the_bit(outcome, overlap):
    whole = es.train("Pendulum-v1", overlap=overlap, generations=30, out="whole", **CHANGING)
    for generations, workers in [(1, None), (10, None), (11, None), (21, 3), (30, None)]:
        es.train("Pendulum-v1", overlap=overlap, generations=generations, workers=workers, out="parts", **CHANGING)
    assert whole.latest["restarts"] > 0
    assert outcome("parts") == outcome("whole")
    es.train("Pendulum-v1", generations=30, out="plain", **CHANGING)
    assert outcome("plain")["centre"] != outcome("whole")["centre"]


@pytest.mark.slow
def test_it_learns_under_mpirun(cli):
    assert "Finished" in cli("es-train", "CartPole-v1", "--overlap", 1, "--out", "run", ranks=3).stdout
    assert es.evaluate("run", episodes=10)["return_mean"] >= 475


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "nsr-es"}, "NSRES cannot"),
        ({"algorithm": "openai", "rollout": {"min_steps": 100}}, "rollout.min_steps=0"),
        ({"overlap": 99}, "overlap must be a whole number from 0 to 4"),
    ],
)
def test_what_cannot_overlap_is_refused(settings, message):
    with pytest.raises(es.UsageError, match=message):
        es.train("Pendulum-v1", **{"overlap": 1} | settings)
