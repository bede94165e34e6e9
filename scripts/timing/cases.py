"""The rounds of FedAvg that every runtime is timed on. It imports nothing of theirs."""

from typing import NamedTuple


class Case(NamedTuple):
    """Each client takes one epoch over its `size` images."""

    model: str
    clients: int
    size: int
    batch: int
    side: int
    optimizer: str
    products: float  # Multiplications for one image, forwards and backwards.

    def __str__(self) -> str:
        work = f"{self.clients} clients × {self.size} images, batch {self.batch}"
        return f"{self.model}, {work}, {self.optimizer}"

    @property
    def gigaflop(self) -> float:
        return 2 * self.products * self.clients * self.size / 1e9


def _products(first: int, *others: int) -> int:
    """A layer's are needed three times, but no gradient flows into the images."""
    return 2 * first + 3 * sum(others)


_ENCODER = [side * side * 16 * 32 * 32 for side in (16, 8, 4)] + [512 * 256, 256 * 256]
_OUTERMOST = 32 * 32 * 16 * 32

CASES = {
    "dense": Case(
        "784-392-196 autoencoder", 45, 200, 50, 28, "SGD",
        _products(784 * 392, 392 * 196, 196 * 392, 392 * 784),
    ),
    "beta_vae": Case(
        "β-VAE", 12, 256, 64, 64, "SGD",
        _products(_OUTERMOST, *_ENCODER, 256 * 30, *_ENCODER, _OUTERMOST),
    ),
    "classifier": Case(
        "Fedssyn's classifier", 12, 320, 32, 64, "SGD",
        _products(16 * 16 * 64 * 16, 8 * 8 * 9 * 16 * 32, 8 * 8 * 9 * 32 * 32),
    ),
    "made": Case(
        "784-400-784 MADE", 4, 2000, 100, 28, "Adam",
        _products(784 * (400 + 784), 400 * 784),
    ),
}  # fmt: skip
