"""What release 0.1.0 stored opens whole, and resumes to where that release took it. Never write `files/` anew."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import released_cases as cases
from released_cases import FILES, assert_holds, layout, recorded

import es_engine as es

pytestmark = pytest.mark.filterwarnings("ignore:.*repeat to the bit")  # the libraries' versions move on

# Processors round differently. One generation moves a weight by 1e-3 or more.
FLOAT32 = 2e-5
FLOAT64 = 1e-9
TABLE = 1e-6  # sums over the noise table are in float32

RUNS = recorded("runs")
SLOW = {"keras-chain", "keras-graph", "ddpg", "apex-ddpg", "cem-rl"}


def each_run(*without):
    names = [name for name in cases.RUNS if name not in without]
    marked = [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else []) for name in names]
    return pytest.mark.parametrize("name", marked)


def copy_of(name):
    return Path(shutil.copytree(FILES / "runs" / name, "run"))


@each_run()
def test_a_run_opens_whole(name):
    folder = FILES / "runs" / name
    stored_at, _, _ = cases.RUNS[name]
    assert_holds(cases.folder_facts(folder), RUNS[name]["stored"], FLOAT32)
    assert [line["generation"] for line in es.load_metrics(folder)] == list(range(1, stored_at + 1))


@each_run("apex-ddpg")
@pytest.mark.parametrize("by", ["folder", "same call"])
def test_a_run_resumes_to_the_same_weights(name, by):
    folder = copy_of(name)
    stored_at, last, settings = cases.RUNS[name]
    keywords = {"env": folder} if by == "folder" else settings | {"out": folder}
    run = es.train(**keywords | {"generations": last}, quiet=True)
    assert run.finished
    assert run.metrics[:stored_at] == es.load_metrics(FILES / "runs" / name)
    assert_holds(cases.resumed_facts(run, stored_at), RUNS[name]["resumed"], FLOAT32)
    for file in ("checkpoint.h5", "policy.h5"):
        assert layout(FILES / "runs" / name / file) - layout(folder / file) == set()


def test_the_stored_runs_restart_before_and_after_they_resume():
    for name, key, before, after in [("patience", "restarts", 1, 2), ("cma-restarts", "population", 12, 24)]:
        assert es.load_metrics(FILES / "runs" / name)[-1][key] == before
        assert RUNS[name]["resumed"]["metrics"][-1][key] == after


@pytest.mark.slow
def test_an_apex_run_resumes():
    run = es.train(copy_of("apex-ddpg"), quiet=True)
    stored = es.load_metrics(FILES / "runs/apex-ddpg")
    assert run.generation == 6
    assert run.metrics[:3] == stored
    assert run.latest.keys() >= RUNS["apex-ddpg"]["resumed"]["metrics"][-1].keys()
    assert run.metrics[3]["gradient_steps"] > stored[-1]["gradient_steps"]
    assert run.metrics[3]["replay_size"] >= stored[-1]["replay_size"]


@pytest.mark.parametrize(
    ("name", "ranks", "flags"),
    [
        ("openai", None, []),
        pytest.param("shaped", 3, [], marks=pytest.mark.slow),
        pytest.param("ppo", None, ["--workers", 2], marks=pytest.mark.slow),
    ],
)
def test_the_command_resumes_a_run(cli, name, ranks, flags):
    folder = copy_of(name)
    cli("es-train", folder, "--quiet", *flags, ranks=ranks)
    assert_holds(cases.folder_facts(folder)["centre"], RUNS[name]["resumed"]["centre"], FLOAT32)


def test_a_run_resumes_from_its_previous_checkpoint():
    folder = copy_of("openai")
    shutil.move(folder / "checkpoint.h5", folder / "checkpoint.previous.h5")
    (folder / "checkpoint.h5").write_bytes(b"damaged")
    with pytest.warns(RuntimeWarning, match="from the checkpoint before it"):
        run = es.train(folder, quiet=True)
    assert_holds(cases.resumed_facts(run, 3), RUNS["openai"]["resumed"], FLOAT32)


@each_run()
def test_a_new_run_stores_every_released_key(name):
    cases.begin_run(name, "run")
    released = FILES / "runs" / name
    for file in ("checkpoint.h5", "policy.h5"):
        assert layout(released / file) - layout(Path("run", file)) == set()
    assert set(cases.key_paths(cases.config(released))) <= set(cases.key_paths(cases.config("run")))
    assert set(cases.key_paths(es.load_metrics(released))) <= set(cases.key_paths(es.load_metrics("run")))


@pytest.mark.parametrize("name", cases.OPTIMIZERS)
def test_an_optimizer_opens_whole_and_goes_on(name):
    released = recorded("optimizers")[name]
    optimizer = es.load_optimizer(FILES / f"optimizers/{name}.h5")
    assert type(optimizer) is cases.OPTIMIZERS[name][0]
    assert_holds(cases.optimizer_facts(optimizer), released["stored"], FLOAT64)
    cases.continue_optimizer(name, optimizer)
    assert_holds(cases.optimizer_facts(optimizer), released["resumed"], TABLE)


@pytest.mark.parametrize("name", cases.OPTIMIZERS)
def test_a_new_optimizer_stores_every_released_key(name):
    cases.begin_optimizer(name).save("new.h5")
    assert layout(FILES / f"optimizers/{name}.h5") - layout("new.h5") == set()


@pytest.mark.parametrize("name", cases.SEARCHES)
def test_a_search_opens_whole_and_resumes(name):
    released = recorded("searches")[name]
    shutil.copy(FILES / f"searches/{name}.h5", "search.h5")
    assert_holds(cases.optimizer_facts(es.load_optimizer("search.h5")), released["stored"], FLOAT64)
    generations = []
    keywords = cases.SEARCHES[name] | {"callback": lambda optimizer: generations.append(optimizer.generation)}
    result = es.minimize(cases.bowl, cases.X0, checkpoint="search.h5", max_generations=10, **keywords)
    assert generations == [5, 6, 7, 8, 9, 10]
    assert_holds(cases.plain(result), released["resumed"], TABLE)
    assert layout(FILES / f"searches/{name}.h5") - layout("search.h5") == set()


@pytest.mark.parametrize("name", recorded("policies"))
def test_a_policy_file_acts_as_it_did(name):
    facts = cases.policy_facts(es.load_policy(FILES / f"policies/{name}.h5"))
    if name == "cnn":
        facts["weights"] = facts["weights"][::100]
    assert_holds(facts, recorded("policies")[name], FLOAT32)


def test_a_stored_policy_starts_a_new_run():
    run = es.train(warm_start=FILES / "runs/ars", generations=2, population=6, out="warm", quiet=True)
    assert_holds(cases.folder_facts(run.folder), recorded("others")["warm"], FLOAT32)


@pytest.mark.parametrize("name", ["sampled", "recorded"])
def test_a_batch_opens_whole_and_is_stored_alike(name):
    released = recorded("others")[name]
    batch = es.Batch.load(FILES / f"{name}.h5")
    assert_holds(cases.batch_facts(batch), released)
    batch.save("new.h5")
    assert layout(FILES / f"{name}.h5") - layout("new.h5") == set()
    with h5py.File("new.h5") as file:
        for column in released:
            np.testing.assert_array_equal(file["arrays"][column], batch[column])


@pytest.mark.parametrize(("name", "path"), [("settings", "settings.toml"), ("config", "runs/pgpe/config.toml")])
def test_a_settings_file_gives_the_same_run(name, path):
    released = recorded("others")[name]
    del released["config"]["format_version"]
    if name == "settings":  # The file leaves it to the default, which must not silence inputs in small units.
        del released["config"]["filter"]["cutoff"]
    run = es.train(FILES / path, out="run", quiet=True)
    assert_holds(cases.config(run.folder), released["config"])
    assert_holds(cases.folder_facts(run.folder), released["policies"], FLOAT32)


def test_a_study_is_extended_by_the_same_trials():
    shutil.copytree(FILES / "study", "study")
    study = es.tune("study", trials=4, quiet=True)
    assert_holds(cases.study_facts(study), recorded("others")["extended study"], FLOAT32)


def test_the_best_settings_of_a_study_train():
    run = es.train(FILES / "study/best.toml", out="run", quiet=True)
    (sigma,) = recorded("others")["study"]["best"].values()
    assert run.finished
    assert run.settings["optimizer"]["sigma"] == sigma
