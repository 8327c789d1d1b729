"""docs/api.md against the package: names, signatures, arguments and members, in both directions."""

import inspect
import re

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import es_engine as es

WITHOUT_SIGNATURE = {"Run", "Policy", "Callback", "EngineError", "UsageError"}  # users do not call these

# These members have no underscore because other packages of es-engine use them. They are not for users.
INTERNAL_MEMBERS = {
    "es.Policy": {"architecture", "from_tree", "tree"},
    "BatchResults": {"fits", "moments", "of"},
    "es.Optimizer": {
        "behaviours",
        "bounds",
        "can_grow",
        "can_inject",
        "can_overlap",
        "default_policy",
        "description",
        "direction",
        "dtype",
        "grow",
        "load_state",
        "mirrored",
        "options",
        "parallel_map",
        "skip",
        "state",
        "stored",
        "stored_if_set",
        "tables",
        "training_defaults",
        "uses_behaviour",
    },
}


class Unchanging(es.Optimizer):
    """An optimizer with only the members of the base class."""

    def update(self, candidates, scores):
        pass


@pytest.fixture
def api(manual):
    return manual["api.md"]


def documented_parameters(call):
    """The parameters in a text such as `es.plot(runs, out=None)`."""
    parameters = call[call.index("(") :].strip()
    names = {"AutoresetMode": AutoresetMode}
    exec(f"def function{parameters}: pass", names)
    return real_parameters(names["function"])


def real_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in parameters if each.name != "self"]


def signature_of(name):
    thing = getattr(es, name)
    return real_parameters(thing.__init__ if inspect.isclass(thing) else thing)


def check_members(section, thing, head="Member"):
    """Check that each documented member exists, with its signature if it is a method. Return their names."""
    names = set()
    for member in section.names(head):
        name = member.partition("(")[0]
        value = getattr(thing, name)
        if "(" in member:
            assert documented_parameters(member) == real_parameters(value), member
        names.add(name)
    return names


def check_all_members(api, heading, thing):
    documented = check_members(api.section(heading), thing)
    public = {name for name in dir(thing) if not name.startswith("_")}
    assert documented == public - INTERNAL_MEMBERS.get(heading, set())


def test_every_public_name_has_a_section_and_is_in_the_index(api):
    public = sorted(f"es.{name}" for name in es.__all__)
    assert sorted(heading for heading in api.headings() if heading.startswith("es.")) == public
    index = " ".join(row["Names"] for row in api.rows("Topic"))
    assert sorted(re.findall(r"es\.\w+", index)) == public


@pytest.mark.parametrize("name", sorted(set(es.__all__) - WITHOUT_SIGNATURE))
def test_the_signature_and_the_table_of_arguments(api, name):
    section = api.section(f"es.{name}")
    (call,) = section.blocks("text")
    assert call.startswith(f"es.{name}(")
    assert documented_parameters(call) == signature_of(name)

    arguments = [argument.lstrip("*") for argument in section.names("Argument")]
    if arguments:
        assert sorted(arguments) == sorted(parameter for parameter, _, _ in signature_of(name))


def test_the_members_of_the_classes(api):
    policy = es.Policy.new(spaces.Box(-1, 1, (1,)), spaces.Discrete(2), "linear")
    check_all_members(api, "es.Policy", policy)
    check_all_members(api, "es.Recorder", es.Recorder(policy))
    check_all_members(api, "es.Batch", es.Batch())
    check_all_members(api, "es.Callback", es.Callback())
    check_all_members(api, "es.Optimizer", Unchanging(np.zeros(2)))


def test_the_members_of_an_evaluator_and_of_its_results(api):
    with es.Evaluator("CartPole-v1") as evaluator:
        check_all_members(api, "es.Evaluator", evaluator)
        check_all_members(api, "BatchResults", evaluator.evaluate([evaluator.initial_weights]))


def test_the_members_of_a_sampler_and_the_columns_of_its_batch(api, manual):
    with es.Sampler("CartPole-v1", "linear", steps=10) as sampler:
        check_all_members(api, "es.Sampler", sampler)
        assert set(manual["sampling.md"].names("Column")) == set(sampler.sample().keys())
        assert set(sampler.metrics()) <= set(api.section("es.Sampler").code_spans())


def test_the_members_of_a_run_and_of_what_is_made_from_it(api):
    run = es.train("CartPole-v1", generations=1, quiet=True)
    check_all_members(api, "es.Run", run)
    check_members(api.section("es.export"), es.export(run, "policy.py"), "Member of the result")
    assert set(es.evaluate(run, episodes=1)) <= set(api.section("es.evaluate").code_spans())


def test_the_members_of_a_set_of_policies(api, repository):
    run = es.train(repository / "examples/speaker_listener.toml", population=2, generations=1, eval_every=0, quiet=True)
    assert check_members(api.section("PolicySet"), es.load_policy(run))


def test_the_members_of_a_study(api):
    check_all_members(api, "Study", es.tune("CartPole-v1", trials=1, seeds=1, generations=1, quiet=True))


def test_the_keys_of_a_result(api):
    result = es.minimize(np.linalg.norm, np.ones(2), constraints=np.min, max_generations=1)
    assert check_members(api.section("Result"), result) == set(result)
