"""Your own optimizer: the cross-entropy method.

python examples/own_optimizer.py
es-train CartPole-v1 --algorithm examples/own_optimizer.py:CrossEntropy --set optimizer.elite_share=0.2
"""

import numpy as np

import es_engine as es


class CrossEntropy(es.Optimizer):
    """Moves a Gaussian towards the one that fits the best candidates of each generation."""

    # A checkpoint stores these attributes. The base class already stores `centre` and `sigma`.
    saved = ("stds",)

    def __init__(self, x0, *, elite_share=0.25, **options):
        super().__init__(x0, **options)
        if not (isinstance(elite_share, int | float) and 0 < elite_share <= 1):
            raise es.UsageError(f"elite_share must be above 0 and at most 1, got {elite_share!r}")
        self.elites = max(2, round(elite_share * self.population))
        self.stds = np.full(self.dimension, self.sigma)

    def sample(self, rng):
        return self.centre + self.stds * rng.standard_normal((self.population, self.dimension))

    def update(self, candidates, scores):
        best_first = np.argsort(-scores, kind="stable")
        elite = candidates[best_first[: self.elites]]
        # Distances are measured from the old centre. This keeps the stds large while the centre is still moving.
        elite_stds = np.sqrt(np.mean((elite - self.centre) ** 2, axis=0))
        self.stds += 0.5 * (elite_stds - self.stds)
        self.centre = elite.mean(axis=0, dtype=float)


if __name__ == "__main__":
    result = es.minimize(lambda x: np.sum((x - 3) ** 2), np.zeros(5), algorithm=CrossEntropy, sigma=1.0, target=1e-10)
    print(f"{result.message} after {result.nfev} evaluations: x = {result.x.round(4)}")
