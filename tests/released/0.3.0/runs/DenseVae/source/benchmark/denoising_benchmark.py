"""A benchmark of your own, with its own data, question and score.

fedgenbench run --benchmark=examples/denoising_benchmark.py:Denoising \
    --generator=fedavg_vae,local,federated_pca
"""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import fedgenbench as fgb


def ink_gap(synthetic: Any, real: Any) -> float:
    return abs(synthetic["images"].mean() - real["images"].mean())


class Denoising(fgb.Benchmark):
    """Can a generator clean up noisy digits, when each client has seen only two of the ten?"""

    name = "denoising"
    settings = {"data.noise": fgb.Setting(0.3, "The deviation of the noise.", minimum=0)}
    metrics = (
        fgb.Metric("denoising_error", "lower", "Squared error of a reconstructed noisy image."),
        fgb.Metric("noisy_error", None, "The same for the noisy image itself."),
        fgb.Metric("ink_gap", "lower", "Between the mean pixels of the two sets.", ink_gap),
    )

    def load(self, settings: Any, dataset: str, data_dir: Path) -> fgb.FederatedData:
        digits, spec = load_digits(), fgb.DataSpec((8, 8, 1), classes=10, binary=False)
        images = fgb.Examples.from_images(spec, digits.images / 16, digits.target)
        clients = [images[images.labels // 2 == client] for client in range(5)]
        train, held_out = [part[60:] for part in clients], [part[:60] for part in clients]
        return fgb.FederatedData("scikit-learn's digits", train, held_out)

    def evaluate(self, run: Any, trained: Any, samples: Any) -> None:
        def errors(model: Any, client: int) -> tuple[float, float]:
            clean, labels = run.data.held_out[client].images, run.data.held_out[client].labels
            noise = run.rng("noise", client).normal(0, run.settings["data.noise"], clean.shape)
            noisy = (clean + noise).clip(0, 1).astype(np.float32)
            if not hasattr(model, "encode"):
                return np.square(noisy - clean).mean(), np.nan
            batch = fgb.Batch(tf.constant(noisy), tf.constant(labels), tf.constant([0, 0]), 1.0)
            cleaned = np.reshape(model.decode(model.encode(batch), batch.labels), clean.shape)
            return np.square(noisy - clean).mean(), np.square(cleaned - clean).mean()

        before, after = np.mean(trained.map_models(errors, range(5)), axis=0)
        run.record(noisy_error=before)
        if np.isnan(after):
            run.omit(["denoising_error"], "the generator has no `encode` method")
        else:
            run.record(denoising_error=after)
