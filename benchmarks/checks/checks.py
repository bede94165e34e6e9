"""The checks. Each raises if the generator fails it, and may return a remark if it passes."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.benchmarks.checks import audit, uncounted
from fedgenbench.benchmarks.checks.dry_run import DryRun, same
from fedgenbench.benchmarks.checks.eligibility import Eligibility
from fedgenbench.benchmarks.core import error_format
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.training import hyperparameters, sampling
from fedgenbench.benchmarks.training.loop import STAGE
from fedgenbench.benchmarks.training.strategies import Recipe
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.api.client import Client
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.runtime.context import Runtime
from fedgenbench.models import sampling as rules
from fedgenbench.models.base import Batch, GradientTrained, Model, batches, draw_seed

Check = Callable[[], str | None]

_OTHER_SHAPES = {
    (28, 28, 1): "clustered_fashion_mnist",
    (64, 64, 1): "fedssyn_dsprites",
    (32, 32, 3): "colour images",
}
_TRACED = (
    "Its Python runs only once there. Keep counters in a tf.Variable, and draw with "
    "tf.random.stateless_*."
)
_USE_THE_SEED = {
    True: "Draw only with tf.random.stateless_*, from the seed that you are given.",
    False: "Draw only from `client.rng`, `federation.rng` or the `rng` that you are given.",
}


class Checks:
    def __init__(self, job: Job, runtime: Runtime, folder: Path) -> None:
        self._job, self._runtime, self._folder = job, runtime, folder
        self._kind: Any = job.generator.origin and job.generator.origin.value
        self._is_model = bool(self._kind) and issubclass(self._kind, GradientTrained)
        self._dry_run = functools.partial(DryRun, job, runtime)
        self._first = self._dry_run()
        self._eligibility = Eligibility(self._first)
        self._tabular, self._sampler = self._first.tabular, self._first.sampler

    def __iter__(self) -> Iterator[tuple[str, Check, bool]]:
        """What each shows, and whether the later ones need it to pass."""
        eligibility = self._eligibility
        if self._kind:
            yield from self._of_plug_in()
            yield "it uploads no examples", eligibility.uploads_no_examples, False
            yield "it does not copy", eligibility.does_not_copy, False
            yield "its likelihood is a true one", eligibility.has_a_likelihood, False
        if self._job.privacy:
            yield "its ε covers its samples", eligibility.covered_by_epsilon, True
            yield "it passes a canary audit", self._audit, False

    def _audit(self) -> str:
        if not self._first.run.guarantee():
            return "there is nothing to audit"
        return audit.check(self._job, self._runtime)

    def _of_plug_in(self) -> Iterator[tuple[str, Check, bool]]:
        if self._is_model:
            yield "the loss is a finite scalar", self._loss, True
            yield "its methods return the right shapes and ranges", self._methods, True
        yield "it trains", lambda: f"to round {self._first.trained.round}", True
        yield "its samples have the right shape and range", self._samples, True
        yield "it depends on nothing but the seed", self._repeatable, True
        if issubclass(self._kind, Model):
            yield "its traced loss and gradients equal the eager ones", self._traces_truly, False
        if not self._is_model:
            yield "all that the server learns is counted", lambda: uncounted.check(self._job), True
        yield "it survives a checkpoint", self._resumable, False
        yield "it learns", self._learns, False
        if self._is_model and not self._tabular:
            yield "other sizes of image", self._other_shapes, False

    @functools.cached_property
    def _trainer(self) -> Any:
        return self._first.benchmark.recipe(self._job).trainer

    @functools.cached_property
    def _client(self) -> Client:
        """The first that has enough examples for a batch."""
        _, population = self._first.benchmark.set_up(self._first.run)
        clients = [population.client(index, 1, "check") for index in range(len(population))]
        return max(clients, key=lambda client: len(client.examples) > 7)

    @functools.cached_property
    def _first_weights(self) -> Weights:
        """Those of the dry run's training."""
        population = self._first.run.population(STAGE, [None])
        return self._trainer.factory.initial_weights(Federation(population, 0).rng)

    def _untrained(self) -> Any:
        return self._trainer.factory.with_weights(self._first_weights)

    def _batch(self, size: int) -> Any:
        return next(batches(self._client.examples, np.random.default_rng(0), size))

    def _loss(self) -> str | None:
        instance = self._untrained()
        for size in (1, 7):
            (loss, *_), gradients = instance.loss_and_gradients(self._batch(size))
            if not np.isfinite(loss):
                raise InterfaceError("loss", f"is {float(loss)} on the first batch.")
            if not all(np.isfinite(np.asarray(gradient)).all() for gradient in gradients.values()):
                raise InterfaceError(
                    "loss", "has a NaN or infinity in its gradient on the first batch."
                )
        pairs = zip(instance.trainable, instance.names, strict=True)
        idle = [name for i, (trains, name) in enumerate(pairs) if trains and i not in gradients]
        return f"but it never trains {', '.join(idle)}" if idle else None

    def _methods(self) -> str | None:
        model, spec = self._untrained().model, self._job.data.spec
        if self._tabular:
            return _call_scores(model, self._batch(7))
        return ", ".join(_call_methods(model, self._batch(7), spec))

    def _traces_truly(self) -> None:
        """On two batches, since whatever Python itself keeps or draws is frozen by tracing."""
        factory, eager = self._trainer.factory, self._trainer.factory.build()
        for start in 0, 3:
            indices = np.arange(start, start + 5)[None] % len(self._client.examples)
            one = self._trainer.batches_at(self._client, indices)
            traced, metrics = self._trainer.first_gradients(self._first_weights, one)
            seed = tf.random.experimental.stateless_fold_in(one.seed, 0)
            inputs = map(tf.constant, (one.inputs[0], one.labels[0], seed, one.progress[1]))
            eager.assign(self._first_weights, constrain=False)
            losses, gradients = eager.loss_and_gradients(factory.batch(*inputs))
            pairs = {"its value": (metrics.summed_losses[0] / 5, losses[0])}
            pairs |= {
                f"the gradient of {eager.names[i]}": (traced[i], g) for i, g in gradients.items()
            }
            largest = max(float(np.linalg.norm(gradient)) for gradient in gradients.values())
            for what, (in_graph, eagerly) in pairs.items():
                scale = np.linalg.norm(eagerly) + (0 if what == "its value" else 0.01 * largest)
                if not np.linalg.norm(in_graph - eagerly) <= 1e-3 * scale + 1e-6:
                    raise InterfaceError(
                        "loss", f"is not the same in a graph: {what} differs. {_TRACED}"
                    )

    def _samples(self) -> None:
        if same(self._first.draw("one"), self._first.draw("another")) or self._ignores_seed():
            raise InterfaceError(self._sampler, "gives the same samples whatever the seed.")

    def _ignores_seed(self) -> bool:
        """With the labels held fixed, since other labels alone would give other images."""
        if self._tabular:
            return False
        trained, labels = self._first.trained, self._batch(7).labels.numpy()
        clients = (trained.client(0, purpose) for purpose in ("one", "another"))
        published = trained.protocol.publish(trained.state)
        one, other = (trained.protocol.sample(published, client, labels) for client in clients)
        return np.array_equal(one, other)

    def _repeatable(self) -> None:
        cure, second = _USE_THE_SEED[self._is_model], self._dry_run()
        pool = second.run.runtime.pool
        # Clients that get in each other's way may do so alike twice, but not if they take turns.
        with pool.taking_turns(lambda: not self._is_model):
            repeats = same(self._first.numbers, second.numbers)
            ran_at_once = not (self._is_model or self._first.trained.population.needs_turns())
            if not repeats and ran_at_once and same(second.numbers, self._dry_run().numbers):
                raise InterfaceError(
                    "round",
                    "repeats its numbers only if clients run one at a time: their steps share "
                    "something that they change, such as a model at module level. Set "
                    "`parallel = False` on your class.",
                )
        if not repeats:
            method = "loss" if self._is_model else "round"
            raise InterfaceError(
                method, f"gave other numbers in a second run with the same seed. {cure}"
            )
        draws = self._first.draw("one"), second.draw("one")
        if not np.array_equal(*draws) or (self._is_model and not self._model_sampler_repeats()):
            raise InterfaceError(self._sampler, f"gave other samples for the same seed. {cure}")

    def _model_sampler_repeats(self) -> bool:
        model, batch = self._untrained().model, self._batch(7)
        if self._tabular or not _has_sampler(model):
            return True
        return np.array_equal(*(model.sample(batch.labels, batch.seed) for _ in range(2)))

    def _resumable(self) -> None:
        cure = "Keep all that changes in the server's state or `client.state`, and none in `self`."
        resumed = self._dry_run(self._folder)
        try:
            ended = resumed.numbers, resumed.draw("one")
        except Exception as error:
            cause = error_format.describe(error, self._job.plugin_files)
            complaint = f"does not go on from a checkpoint: {cause}. {cure}"
            raise InterfaceError("round", complaint) from None
        if not same((self._first.numbers, self._first.draw("one")), ended):
            raise InterfaceError("round", f"gave other numbers after a checkpoint. {cure}")

    def _learns(self) -> str:
        remark = self._model_learns() if self._is_model else self._protocol_learns()
        self._eligibility.follows_its_clients(self._sampler)
        return remark

    def _model_learns(self) -> str:
        model, rng = self._untrained().model, np.random.default_rng(0)
        if self._tabular:
            untrained = np.asarray(model.sample_rows(2000, tf.constant(draw_seed(rng))))
        else:
            rule = self._job.settings["sampling.rule"]
            labels = rng.choice(self._client.examples.labels, 200)
            untrained = rules.sample(model, rule, self._client.examples, labels, rng)
        before, after = map(self._distance, (untrained, self._first.draw("one")))
        remark = f"its samples' distance from the data went from {before:.3g} to {after:.3g}"
        if len(self._trainer.groups) > 1:  # Rivals' losses need not fall.
            if after >= before:
                raise InterfaceError("loss", f"teaches it nothing: {remark}.")
            return remark
        trained = self._first.trained
        strategy: Any = trained.protocol
        served = strategy.weights(strategy.publish(trained.state), trained.client(0, "check"))
        first, last = map(self._loss_of, (self._first_weights, served))
        if not last < first:
            raise InterfaceError("loss", f"did not fall: it went from {first:.4g} to {last:.4g}.")
        if after > 2 * before:
            raise InterfaceError("loss", f"fell, but {remark}. Is its sign right?")
        return f"the loss fell from {first:.4g} to {last:.4g}; {remark}"

    def _loss_of(self, weights: Weights) -> float:
        instance = self._trainer.factory.with_weights(weights)
        return float(instance.loss_and_gradients(self._batch(250))[0][0])

    def _protocol_learns(self) -> str:
        drawn, rng = self._first.draw("one"), np.random.default_rng(0)
        noise: np.ndarray = rng.random(drawn.shape)
        if self._tabular:
            noise = rng.integers(self._job.data.spec.sizes, size=drawn.shape)
        gap, chance = self._distance(drawn), self._distance(noise)
        remark = f"its samples lie {gap:.3g} from the data, and noise lies {chance:.3g}"
        rounds = self._first.trained.protocol.rounds
        losses = [line["loss"] for line in self._first.history if "loss" in line][:rounds]
        if len(losses) > 1 and not np.mean(losses[-1]) < np.mean(losses[0]):
            raise InterfaceError(
                "round", f"logs a loss that did not fall: {losses[0]} to {losses[-1]}."
            )
        if gap > 0.9 * chance:
            raise InterfaceError("round", f"teaches it nothing: {remark}.")
        return remark

    def _distance(self, drawn: np.ndarray) -> float:
        """The mean gap between the pixels' means, or between the shares in each column."""
        trained = self._first.trained
        real = trained.client(0, "check").examples
        if not self._tabular:
            return float(abs(drawn.mean(axis=0).ravel() - real.images.mean(axis=0).ravel()).mean())
        columns = zip(drawn.T, self._job.data.train.T, self._job.data.spec.sizes, strict=True)
        shares = ([np.bincount(c, minlength=size) / len(c) for c in two] for *two, size in columns)
        return float(np.mean([abs(one - other).sum() for one, other in shares]))

    def _other_shapes(self) -> str:
        unfit = []
        for shape, name in _OTHER_SHAPES.items():
            spec, rng = DataSpec(shape, 3, binary=False), np.random.default_rng(0)
            examples = Examples.from_images(spec, rng.random((3, *shape)), np.arange(3))
            try:
                factory = Recipe(spec, self._job.settings, self._kind).trainer.factory
                _call_methods(factory.build().model, next(batches(examples, rng)), spec)
            except error_format.PLUG_IN_ERRORS:
                unfit.append(f"{'×'.join(map(str, shape))} ({name})")
        return f"but not {', '.join(unfit)}" if unfit else "28×28, 64×64 and colour"


def _call_methods(model: Any, batch: Batch, spec: DataSpec) -> list[str]:
    """Checks each method that the model has, and names them."""
    count, called = len(batch.labels), []

    def call(name: str, rank: int, *arguments: Any) -> Any:
        called.append(name)
        value = np.asarray(getattr(model, name)(*arguments))
        if value.ndim != rank or len(value) != count:
            wanted = f"({count}, code size)" if rank == 2 else f"({count},), a number an example,"
            raise InterfaceError(
                name, f"returned shape {value.shape}, where {wanted} was asked for."
            )
        if not np.isfinite(value).all():
            raise InterfaceError(name, "returned a NaN or infinity.")
        return tf.constant(value)

    def images(name: str, *arguments: Any) -> None:
        called.append(name)
        value = getattr(model, name)(*arguments)
        if not np.isfinite(value).all():
            raise InterfaceError(name, "returned a NaN or infinity.")
        sampling.checked_images(name, value, count, spec)

    if hasattr(model, "encode"):
        latents = call("encode", 2, batch)
        if hasattr(model, "decode"):
            images("decode", latents, batch.labels)
    if _has_sampler(model) or "decode" not in called:
        images("sample", batch.labels, tf.constant(draw_seed(np.random.default_rng(1))))
    for name, arguments in ("elbo", ()), ("log_likelihood", (2,)):
        if hasattr(model, name):
            call(name, 1, batch, *arguments)
    return called


def _call_scores(model: Any, batch: Any) -> str:
    """The same for a model of tables, whose samples a later check looks at."""
    if not hasattr(model, "log_likelihood"):
        return ""
    if (shape := np.shape(model.log_likelihood(batch, 2))) != (len(batch.rows),):
        raise InterfaceError("log_likelihood", f"returned shape {shape}, not a number a row.")
    return "log_likelihood"


def _has_sampler(model: Any) -> bool:
    return hyperparameters.has_sampler(type(getattr(model, "__wrapped__", model)))
