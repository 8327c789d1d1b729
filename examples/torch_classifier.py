"""Train a PyTorch classifier on the F1 score itself, which has no gradient. It needs PyTorch.

python examples/torch_classifier.py
"""

import argparse

import torch
from torch import nn

import es_engine as es


def disc_data(count):
    """Points in a square. About one in seven lies on a disc, and those are the positives."""
    points = 4 * torch.rand(count, 2) - 2
    return points, (points - torch.tensor([0.6, -0.4])).norm(dim=1) < 0.85


def f1_score(model, points, labels):
    predicted = model(points).squeeze(1) > 0
    return 2 * (predicted & labels).sum() / (predicted.sum() + labels.sum())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--generations", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    training, test = disc_data(2000), disc_data(2000)
    model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 1))
    print(f"F1 on the test set before: {f1_score(model, *test):.2f}")

    result = es.minimize(
        lambda candidate: -f1_score(candidate, *training),
        model,
        algorithm="sep-cma",
        sigma=0.5,
        population=32,
        seed=arguments.seed,
        max_generations=arguments.generations,
    )
    model.load_state_dict(result.x)
    print(f"F1 on the test set after: {f1_score(model, *test):.2f}")


if __name__ == "__main__":
    main()
