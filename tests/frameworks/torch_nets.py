"""PyTorch policies for four observations and two outputs, as users write them."""

import torch
import torch.nn.functional as F
from torch import nn


def sequential():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 2))


def normalised(observation_space, action_space):
    return nn.Sequential(nn.Linear(observation_space.shape[0], 8), nn.LayerNorm(8), nn.ELU(), nn.Linear(8, 2))


class Net(nn.Module):
    """`body(self, x)` is its forward pass."""

    def __init__(self, body=None):
        super().__init__()
        self.body = body or (lambda self, x: self.head(F.relu(self.hidden(x.view(x.size(0), -1)))))
        self.hidden = nn.Linear(4, 4)
        self.head = nn.Linear(4, 2)
        self.critic = nn.Linear(4, 1)
        self.steps = 0

    def forward(self, x, deterministic=True):
        assert deterministic
        return self.body(self, x)


class Recurrent(nn.Module):
    def __init__(self, core):
        super().__init__()
        self.core = core
        self.head = nn.Linear(core.hidden_size, 2)

    def forward(self, x, state=None):
        if isinstance(self.core, nn.RNNBase):
            outputs, state = self.core(x.unsqueeze(1), state)
            return self.head(outputs[:, -1]), state
        state = self.core(x, state)
        return self.head(state[0] if isinstance(self.core, nn.LSTMCell) else state), state


class Remembering(nn.Module):
    """It keeps its state in an attribute."""

    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 3)
        self.head = nn.Linear(3, 2)
        self.state = None

    def forward(self, x):
        self.state = self.cell(x, self.state)
        return self.head(self.state)


class Pixels(nn.Module):
    def __init__(self, channels_last):
        super().__init__()
        self.channels_last = channels_last
        self.features = nn.Sequential(nn.Conv2d(2, 3, (3, 2), stride=(2, 1)), nn.ReLU(), nn.Conv2d(3, 2, 2), nn.Tanh())
        self.head = nn.Linear(2 * 2 * 4, 2)

    def forward(self, x):
        if self.channels_last:
            x = x.permute(0, 3, 1, 2)
        return self.head(torch.flatten(self.features(x), 1))
