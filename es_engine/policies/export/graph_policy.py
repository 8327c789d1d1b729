"""Acting with an exported graph, so that it can be compared with the policy that it came from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from es_engine.policies.export.graph import MEMORY, NEXT_MEMORY, Tensors
from es_engine.policies.export.parts import PolicyParts
from es_engine.policies.policy import Policy
from es_engine.policies.spaces import assembler, value_at


class GraphPolicy:
    """Gives a loaded graph the `reset` and `act` of a policy. `run` maps the graph's inputs to its outputs."""

    def __init__(self, policy: Policy, parts: PolicyParts, run: Callable[[Tensors], Tensors]) -> None:
        self._parts = parts
        self._action_space = policy.action_space
        self._run = run
        self.reset()

    def reset(self) -> None:
        self._memory = np.zeros((1, self._parts.memory_size), np.float32)

    def act(self, observation: Any) -> Any:
        inputs = {}  # each is a batch of one
        if self._parts.memory_size:
            inputs[MEMORY] = self._memory
        for part in self._parts.observations:
            value = value_at(observation, part.tensor.path)
            inputs[part.tensor.name] = np.asarray(value, part.tensor.dtype)[None]

        outputs = {name: np.asarray(batch) for name, batch in self._run(inputs).items()}

        if self._parts.memory_size:
            self._memory = outputs[NEXT_MEMORY]
        values = [outputs[part.tensor.name][0] for part in self._parts.actions]
        build_action = assembler(self._action_space, (value.copy for value in values))
        return build_action()
