"""Several policies, each with a learner of its own."""

import tomllib
from pathlib import Path

import pytest

import es_engine as es
from es_engine.training.config.parse import read_request
from es_engine.training.config.resolve import resolve_new

GAMES = f"{Path(__file__).with_name('three_games.py')}:ThreeGames"
AGENTS = {"guesser_*": "guesser", "aimer": "aimer", "rival": "Rival"}
QUICK = {"critic": "mlp:8", "batch_size": 32, "gamma": 0.0, "learning_rate": 0.02}
LEARNERS = {"guesser": {"algorithm": "dqn", "random_steps": 100, **QUICK}, "Rival": "frozen"}


def train(out="run", **settings):
    defaults = {"agents": AGENTS, "learners": LEARNERS, "optimizer": QUICK | {"steps": 120}, "generations": 10}
    defaults["algorithm"] = "ppo"
    return es.train(GAMES, policy="linear", eval_every=1, out=out, quiet=True, **defaults | settings)


def test_ppo_and_dqn_learn_from_the_same_episodes_beside_a_frozen_policy_and_resume(outcome):
    first = es.train(GAMES, agents=AGENTS, policy="linear", algorithm="ars", population=4, generations=1, quiet=True)
    run = train("whole", warm_start=first.folder, actions={"squash": "scale"})
    assert run.closing.by_policy["guesser"] > 18  # of 20
    assert run.closing.by_policy["aimer"] > -1.5  # doing nothing gives -4
    report = es.evaluate(run, episodes=3)
    for line, key in [(report, "return_mean"), (run.latest, "return_mean"), (run.latest, "eval_return")]:
        assert line[key] == pytest.approx(line[f"{key}/guesser"] + line[f"{key}/aimer"])
    assert {"kl/aimer", "epsilon/guesser"} <= run.latest.keys()
    assert run.latest["replay_size/guesser"] == 2 * run.metrics[-2]["timesteps"]
    frozen = run.centre["Rival"]
    assert frozen.weights.any()
    assert frozen.weights.tobytes() == first.policy["Rival"].weights.tobytes()
    assert frozen.filter.count == first.policy["Rival"].filter.count

    assert tomllib.loads(Path("whole/config.toml").read_text())["learners"]["guesser.n_step"] == 5
    train("parts", warm_start=first.folder, generations=4)
    with pytest.raises(es.UsageError, match=r"learners.guesser.gamma is 0.0, not 0.5"):
        es.train("parts", learners={"guesser": {"gamma": 0.5}})
    es.train("parts", generations=10, quiet=True)
    assert outcome("parts") == outcome("whole")


@pytest.mark.slow
def test_two_replay_learners_repeat_on_workers_and_from_their_config_when_an_agent_is_often_absent(outcome):
    settings = {"algorithm": "td3", "optimizer": QUICK | {"steps": 20, "envs": 2, "random_steps": 0}}
    run = train("whole", env_args={"late": True}, generations=20, **settings)
    assert 0 < run.latest["replay_size/aimer"] < run.latest["timesteps"] / 2
    es.train("whole/config.toml", out="parts", generations=7, workers=2, quiet=True)
    es.train("parts", generations=20, quiet=True)
    assert outcome("parts") == outcome("whole")


@pytest.mark.parametrize(
    "written",
    [
        {"learners": {"Hare": {"algorithm": "dqn", "n_step": 2}}},
        {"learners": {"Hare": "dqn", "Hare.N-Step": "2"}},
        {"set": {"Learners.Hare": "dqn", "learners.Hare.n_step": 2}},
    ],
)
def test_the_forms_of_an_entry_mean_the_same(written):
    settings = resolve_new(read_request("CartPole-v1", written)).settings
    assert settings.learners == {"Hare.algorithm": "dqn", "Hare.n_step": 2}
    assert settings.algorithm == "dqn"


def test_a_flag_that_names_another_learner_drops_the_files_options():
    Path("game.toml").write_text(
        'env = "CartPole-v1"\n[learners]\n"team.a" = "ppo"\nb = { algorithm = "dqn", epsilon = 0.5 }'
    )
    settings = resolve_new(read_request("game.toml", {"learners": {"b": "frozen"}})).settings
    assert settings.learners == {"team.a.algorithm": "ppo", "b.algorithm": "frozen"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learners": {"gueser": "dqn"}}, "did you mean 'guesser'"),
        ({"learners": {"guesser": "cma"}}, "learners.guesser.algorithm"),
        ({"learners": {"guesser": "apex-dqn"}}, "learners.guesser.algorithm"),
        ({"learners": {"guesser": "td3"}}, "for the policy guesser: td3 needs a bounded Box"),
        ({"learners": {"guesser": {"algorithm": "dqn", "epsilom": 1}}}, "guesser: .*did you mean 'epsilon'"),
        ({"learners": {"guesser": {"algorithm": "dqn", "epsilon": 2}}}, "guesser: epsilon must be"),
        ({"learners": {"guesser": {"steps": 5}}}, r"steps goes under \[optimizer\]"),
        ({"learners": {"guesser": {"algorithm": "frozen", "gamma": 1}}}, "a frozen policy has no options"),
        ({"learners": dict.fromkeys(AGENTS.values(), "frozen")}, "every policy is frozen"),
        ({"learners": LEARNERS | {"aimer": "td3"}}, "ppo trains no policy.*--algorithm dqn"),
        ({"learners": {"guesser": {}}}, "learners.guesser is empty"),
        ({"algorithm": "openai", "optimizer": {}}, r"\[learners\] needs one of ppo, dqn, ddpg, td3"),
        ({"algorithm": "apex-dqn", "learners": {}}, "apex-dqn trains one policy, and these agents have 3"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(settings, message):
    with pytest.raises(es.UsageError, match=message):
        train(**settings)
    assert not Path("run").exists()
