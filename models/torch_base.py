"""What a PyTorch model provides."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from fedgenbench.models.common import GradientTrained


class TorchModel(torch.nn.Module, GradientTrained):
    """The base class of generators written in PyTorch. Define `loss` and `sample`.

    It has the attributes and optional methods of `Model`, in PyTorch's conventions. Images have the
    shape (examples, channels, height, width), and labels and a table's codes are int64. A batch's
    `seed` is an int, and its `progress` a float. Every method may use PyTorch's ordinary random
    functions, which the run seeds. `loss` is called in training mode, and the other methods in
    evaluation mode, without gradients.

    The constructor runs on the CPU. With a GPU, we then move the model and its batches there, and
    make it the default device of the tensors that the methods create.
    """

    _in_torch = True

    def loss(self, batch: Any) -> torch.Tensor | Mapping[str, torch.Tensor]:
        """Computes the training loss.

        Args:
          batch: A `Batch`, or for a table a `TableBatch`, of PyTorch tensors.

        Returns:
          The scalar to minimise, or scalars by name, as for `Model.loss`.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `loss`.")

    def sample(self, labels: torch.Tensor) -> torch.Tensor:
        """Draws one image for each label.

        Args:
          labels: Of shape (count,). An unconditional model uses only their number.

        Returns:
          Images in [0, 1], of shape (count, channels, height, width).
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `sample`.")

    def sample_rows(self, count: int) -> torch.Tensor:
        """Draws rows of a table. By default it calls `sample`, with labels that are all 0.

        Args:
          count: How many.

        Returns:
          Whole-number codes, of shape (count, columns).
        """
        return self.sample(torch.zeros(count, dtype=torch.int64))

    def local_variables(self) -> Iterable[torch.Tensor]:
        """Names what each client keeps to itself, as in FedPer and FedBN.

        Returns:
          The parameters and buffers that are neither sent nor averaged. By default, none.
        """
        return ()

    def variable_groups(self) -> Mapping[str, Iterable[torch.Tensor]]:
        """Assigns parameters to losses. Override it if there are several losses, as in a GAN.

        Returns:
          For each key of the result of `loss`, the parameters that this loss trains. By default,
          one loss trains them all.
        """
        return {"loss": self.parameters()}
