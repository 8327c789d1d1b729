"""Rules that turn a gradient into a step uphill."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored
from es_native.adam import adam_step


class StepRule(Stateful, ABC):
    """Turns each gradient into a step, with a memory of the earlier ones."""

    stored: ClassVar[Stored] = {"velocity": "velocity"}

    def __init__(self, size: int, momentum: float) -> None:
        self.momentum = momentum
        self.velocity = np.zeros(size)

    @abstractmethod
    def step(self, gradient: Array, learning_rate: float) -> Array:
        """The change to the centre. `gradient` is not all zero, and may be overwritten."""


class SGD(StepRule):
    """A step along the running average of the gradients."""

    def step(self, gradient: Array, learning_rate: float) -> Array:
        self.velocity *= self.momentum
        self.velocity += (1 - self.momentum) * gradient
        return learning_rate * self.velocity


class Adam(StepRule):
    """Kingma and Ba 2015, in the form at the end of their section 2. `momentum` is β₁."""

    stored: ClassVar[Stored] = {"squares": "squares", "steps": "steps"}
    beta2 = 0.999
    epsilon = 1e-8

    def __init__(self, size: int, momentum: float) -> None:
        super().__init__(size, momentum)
        self.squares = np.zeros(size)
        self.steps = 0

    def step(self, gradient: Array, learning_rate: float) -> Array:
        self.steps += 1
        rate = learning_rate * math.sqrt(1 - self.beta2**self.steps) / (1 - self.momentum**self.steps)
        adam_step(gradient, self.velocity, self.squares, self.momentum, self.beta2, self.epsilon, rate)
        return gradient  # the kernel has overwritten it with the step


class ClipUp(StepRule):
    """Toklu, Liskowski and Srivastava 2020: momentum on the gradient's direction, under a speed limit."""

    def __init__(self, size: int, momentum: float, speed_ratio: float) -> None:
        super().__init__(size, momentum)
        self.speed_ratio = speed_ratio  # the limit divided by the learning rate, so that a schedule moves both

    def step(self, gradient: Array, learning_rate: float) -> Array:
        gradient /= np.abs(gradient).max()  # so that its norm neither overflows nor vanishes
        self.velocity *= self.momentum
        self.velocity += learning_rate / np.linalg.norm(gradient) * gradient
        speed = np.linalg.norm(self.velocity)
        limit = self.speed_ratio * learning_rate
        if speed > limit:
            self.velocity *= limit / speed
        return self.velocity
