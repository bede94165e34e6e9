"""Server optimisers, which apply the clients' mean update (Reddi et al., 2021)."""

import dataclasses

import numpy as np

from fedgenbench.federated.api.client import Tree


@dataclasses.dataclass(frozen=True)
class ServerSgd:
    """With its defaults, the server simply takes the mean."""

    rate: float = 1.0
    momentum: float = 0.0
    nesterov: bool = False

    def first_state(self, size: int) -> Tree:
        return np.zeros(size if self.momentum else 0, np.float32)

    def step(self, state: Tree, change: np.ndarray) -> tuple[Tree, np.ndarray]:
        """The new state, and what to add to the weights."""
        if self.momentum:
            state = self.momentum * state + change
            change = self.momentum * state + change if self.nesterov else state
        return state, self.rate * change


@dataclasses.dataclass(frozen=True)
class ServerAdam:
    """Adam, with corrected bias. Its large epsilon keeps entries that barely change in place."""

    rate: float
    momentum: float = 0.9
    second_decay: float = 0.99
    epsilon: float = 1e-3

    def first_state(self, size: int) -> Tree:
        return 0, np.zeros(size, np.float32), np.zeros(size, np.float32)

    def step(self, state: Tree, change: np.ndarray) -> tuple[Tree, np.ndarray]:
        steps, first, second = state
        steps += 1
        first = first + (1 - self.momentum) * (change - first)
        second = second + (1 - self.second_decay) * self._towards(change**2, second)
        spread = np.sqrt(second / (1 - self.second_decay**steps)) + self.epsilon
        return (steps, first, second), self.rate / (1 - self.momentum**steps) * first / spread

    def _towards(self, square: np.ndarray, second: np.ndarray) -> np.ndarray:
        return square - second


class ServerYogi(ServerAdam):
    """Yogi: Adam whose second moment changes additively, so that it never falls quickly."""

    def _towards(self, square: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.sign(square - second) * square


ServerOptimizer = ServerSgd | ServerAdam


def named(name: str, rate: float, momentum: float) -> ServerOptimizer:
    """The optimiser of this name. A `rate` of 0 selects its default learning rate."""
    if name in ("adam", "yogi"):
        return (ServerAdam if name == "adam" else ServerYogi)(rate or 0.01, momentum)
    return ServerSgd(rate or 1.0, 0.0 if name == "sgd" else momentum, name == "nesterov")
