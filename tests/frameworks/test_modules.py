"""Tensors and PyTorch modules as x0."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn

import es_engine as es


class Tied(nn.Module):
    """It has a frozen layer, tied weights, and buffers that a call changes."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(3, 3).requires_grad_(False)
        self.first = nn.Linear(3, 3)
        self.norm = nn.BatchNorm1d(3)
        self.second = nn.Linear(3, 3)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.norm(self.first(self.frozen(x))))


INPUTS = torch.linspace(-1, 1, 15).reshape(5, 3) ** 3


def loss(module):
    return (module(INPUTS) - 1).square().mean()


def are_equal(first, second):
    return list(first) == list(second) and all(torch.equal(first[key], second[key]) for key in first)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Tied()


def test_only_what_is_trainable_changes_and_only_in_the_result(model):
    before = copy.deepcopy(model.state_dict())

    def f(module):
        assert type(module) is Tied
        assert module.first.weight is module.second.weight
        assert module.norm.num_batches_tracked == 0
        return loss(module)

    result = es.minimize(f, model, max_generations=30)
    assert are_equal(model.state_dict(), before)
    assert model.first.weight.requires_grad
    changed = {key for key in before if not torch.equal(result.x[key], before[key])}
    assert changed == {f"{layer}.{name}" for layer in ("first", "norm", "second") for name in ("weight", "bias")}
    assert result.fun < loss(copy.deepcopy(model)) / 2
    model.load_state_dict(result.x)
    assert loss(model).item() == result.fun


def test_candidates_are_separate_modules_without_gradients(model):
    optimizer = es.OpenAIES(model, population=4)
    assert optimizer.dimension == 9 + 3 + 6 + 3
    modules = list(optimizer.ask())
    losses = [loss(module) for module in modules]
    assert not any(each.requires_grad for each in losses)
    assert len({each.item() for each in losses}) == 4
    modules[0].frozen.weight.zero_()
    assert loss(optimizer.ask()[0]) == losses[0]
    optimizer.tell(torch.stack(losses).requires_grad_())
    assert optimizer.best_fitness == min(losses)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(4,), (2, 2), ()])
def test_a_tensor_keeps_its_shape_and_dtype(dtype, shape):
    x0 = torch.ones(shape, dtype=dtype, requires_grad=True)
    result = es.minimize(lambda x: x.square().sum(), x0, max_generations=20, sigma=0.5, checkpoint="fit.h5")
    for x in (result.x, es.load_optimizer("fit.h5").best):
        assert (x.shape, x.dtype, x.requires_grad) == (shape, dtype, False)
        assert x.square().sum() == result.fun < 0.1


def test_a_batch_fits_functional_call(model):
    model.eval()

    def f(batch):
        outputs = torch.vmap(lambda weights: torch.func.functional_call(model, weights, INPUTS))(batch)
        return (outputs - 1).square().mean(dim=(1, 2))

    batched = es.minimize(f, model, batched=True, max_generations=3)
    assert batched.fun == pytest.approx(es.minimize(loss, model, max_generations=3).fun, rel=1e-5)


def test_parameters_in_a_tree_stay_frozen_and_tied(model):
    x = es.CMAES(dict(model.named_parameters(remove_duplicate=False))).ask()[0]
    assert x["first.weight"] is x["second.weight"]
    assert torch.equal(x["frozen.weight"], model.frozen.weight)
    assert not torch.equal(x["first.weight"], model.first.weight)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 2),
        lambda: nn.utils.weight_norm(nn.Linear(3, 2)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)),
        lambda: torch.jit.script(nn.Linear(3, 2)),
    ],
)
def test_modules_that_keep_their_weights_in_other_ways(make):
    module = make()
    result = es.minimize(lambda each: each(INPUTS)[0].square().sum(), module, max_generations=3)
    module.load_state_dict(result.x)
    assert module(INPUTS)[0].square().sum().item() == pytest.approx(result.fun, rel=1e-5)


def test_a_checkpoint_resumes_and_loads(model):
    es.minimize(loss, model, max_generations=2, checkpoint="fit.h5")
    resumed = es.minimize(loss, model, max_generations=4, checkpoint="fit.h5")
    assert are_equal(resumed.x, es.minimize(loss, model, max_generations=4).x)
    assert are_equal(es.load_optimizer("fit.h5").best, resumed.x)
    assert type(es.load_optimizer("fit.h5", like=model).ask()[0]) is Tied
    with pytest.raises(es.UsageError, match=r"another x0.*torch\.manual_seed"):
        es.minimize(loss, Tied(), max_generations=6, checkpoint="fit.h5")
    model.frozen.weight.mul_(-3)
    with pytest.raises(es.UsageError, match="no longer gives the values"):
        es.minimize(loss, model, max_generations=6, checkpoint="fit.h5")


def test_bounds_of_two_numbers_are_read_as_for_a_vector():
    with pytest.warns(RuntimeWarning, match="ambiguous"):
        optimizer = es.CMAES(torch.tensor([0.5, 5.5]), bounds=[(0, 1), (5, 6)])
    assert optimizer.options["bounds"] == [[0, 5], [1, 6]]


def with_lambda():
    module = nn.Sequential(nn.Linear(2, 2))
    module.act = lambda x: module[0](x)
    return module


def tied_by_data():
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module[1].weight.data = module[0].weight.data
    return module


def test_parameters_may_lie_side_by_side_in_one_vector():
    module = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(torch.arange(6.0), module.parameters())
    assert es.CMAES(module).mean["bias"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("x0", "message"),
    [
        (with_lambda(), "make that function a method"),
        (tied_by_data(), "share their memory"),
        (nn.Linear(2, 2).requires_grad_(False), "no parameter to search"),
        (nn.LazyLinear(2), "call a lazy module once"),
        (nn.Linear(2, 2, dtype=torch.complex64), "complex"),
        ([nn.Linear(2, 2)], "ModuleList"),
    ],
)
def test_a_module_that_cannot_be_searched_is_refused(x0, message):
    with pytest.raises(es.UsageError, match=message):
        es.CMAES(x0)


SCRIPT = """
import sys, torch, es_engine as es

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = torch.nn.Linear(64, 301).requires_grad_(False)
        self.head = torch.nn.Linear(301, 3)

    def forward(self, x):
        return self.head(self.frozen(x).relu())

torch.manual_seed(0)
inputs = torch.randn(2000, 64)
inputs @ inputs.T  # PyTorch has now started its threads, which a fork lacks.
options = {"workers": {"workers": 2}, "fork": {"on_error": "fail"}}.get(sys.argv[-1], {})
f = lambda net: net(inputs).square().sum() + net.frozen(inputs).sum() * net.head.bias[0]
result = es.minimize(f, Net(), algorithm="snes", shaping="zscore", max_generations=40, **options)
sys.stdout.write(f"{result.fun} {result.mean['head.weight'].sum().item()};")  # in one piece, so that ranks do not mix
"""


@pytest.mark.slow
def test_workers_and_ranks_give_the_same_module(cli, tmp_path):
    (tmp_path / "fit.py").write_text(SCRIPT)
    alone = cli("python", "fit.py").stdout
    assert cli("python", "fit.py", "workers").stdout == alone
    assert cli("python", "fit.py", "fork", seconds=60).stdout == alone
    assert cli("python", "fit.py", ranks=3).stdout == 3 * alone


MEMORY_SCRIPT = """
import resource, sys, torch, es_engine as es

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

model = torch.nn.Linear(4000, 2500)
es.minimize(lambda net: net.bias.sum(), torch.nn.Linear(2, 2), algorithm="openai", max_generations=1)
before = peak()
f = (lambda batch: batch["bias"].sum(1)) if sys.argv[1] == "batched" else (lambda net: net.bias.sum())
es.minimize(f, model, algorithm="openai", population=200, max_generations=1, batched=sys.argv[1] == "batched")
print(peak() - before - 4 * 2**25)
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["single", "batched"])
def test_a_population_of_large_modules_is_never_held(how):
    """It would take 8 GB. The script subtracts the noise table."""
    assert int(subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT, how])) < 1e9
