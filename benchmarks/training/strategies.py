"""Builds a generator's protocol, and the trainer of its model, from a run's settings."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fedgenbench.benchmarks.core.privacy import asked_by
from fedgenbench.benchmarks.core.settings import Settings, last_part, scope
from fedgenbench.benchmarks.training.hyperparameters import CHECKPOINTS, TRAINING, full_name
from fedgenbench.data.tables.schema import TableSpec
from fedgenbench.federated.aggregators import codecs, server_optimizers
from fedgenbench.federated.aggregators.aggregator import Aggregator, Stages
from fedgenbench.federated.algorithms.averaging.custom import Averaging
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.fedsgd import FedSgd
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.client import probing
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.model_factory import Instance, ModelFactory
from fedgenbench.federated.client.optimizers import OPTIMIZERS
from fedgenbench.federated.client.trainer import Trainer
from fedgenbench.federated.privacy.budget import rho_of
from fedgenbench.models.base import Model

_DEFAULTS = {name: setting.default for name, setting in TRAINING.items()}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that a protocol is built from.

    A user's class gets `spec` and the settings that it declares. A built-in one may also name any
    other attribute of the recipe as an argument of its constructor.

    Attributes:
      spec: The public description of the data.
      settings: The run's.
      model: The class of the model that is trained, if any.
      weighted: Whether means are weighted by the clients' sizes.
      assignment: Each client's true cluster, where there are any.
      client_size: The examples of a client, where all have equally many.
      clients: Their number, where a cohort's size depends on it.
      stored: Whether it rebuilds a trained run, which no check of its model may refuse any more.
      sends_frozen: Whether frozen weights travel as buffers do.
      brief: Whether it trains for too few steps to repay compiling them.
    """

    spec: Any
    settings: Settings
    model: Any = None
    weighted: bool = False
    assignment: Sequence[int] = ()
    client_size: int = 0
    clients: int = 0
    stored: bool = False
    sends_frozen: bool = False
    brief: bool = False

    fitted_at = CHECKPOINTS

    def build(self, kind: Any) -> Any:
        """Takes a `Protocol` subclass."""
        if kind.__module__.startswith("fedgenbench."):
            return self._called(kind, self._declared(kind))
        protocol = kind(self.spec, **self._declared(kind))
        if isinstance(protocol, Averaging):
            fedavg = self.build(FedAvg) if self.model else None
            template = Aggregator([], [], self.stages, self.participation, self.weighted)
            protocol._attach(fedavg.aggregator if fedavg else template, fedavg)
        return protocol

    def _declared(self, kind: Any) -> dict[str, Any]:
        return {last_part(name): self.settings[full_name(name)] for name in kind.settings}

    def _called(self, kind: Any, declared: Settings) -> Any:
        """An argument that is a dataclass of its own, such as a `Plan`, is filled in likewise."""
        arguments = {}
        for name, parameter in _parameters(kind):
            if name in declared or name in dir(self):
                arguments[name] = declared[name] if name in declared else getattr(self, name)
            elif dataclasses.is_dataclass(parameter.annotation):
                arguments[name] = self._called(parameter.annotation, declared)
        return kind(**arguments)

    @property
    def blueprint(self) -> tuple[Callable[[], Any], type, Sequence[int]]:
        """What makes the model, its class, and the shape of an example."""
        kind = self.model
        shape = (len(self.spec.sizes),) if isinstance(self.spec, TableSpec) else self.spec.shape
        return functools.partial(kind, self.spec, **self._declared(kind)), kind, shape

    @functools.cached_property
    def trainer(self) -> Trainer:
        make_model, kind, shape = self.blueprint
        training = scope({**_DEFAULTS, **self.settings}, "training")
        optimizer = OPTIMIZERS[training["optimizer"]](
            training["learning_rate"],
            training["rate_decay"],
            training["beta1"],
            training["beta2"],
            training["rate_warmup"],
            training["schedule"] == "cosine",
            training["weight_decay"],
            training["clip_norm"],
        )
        local = training["local_steps"], training["local_epochs"]
        work = ClientWork(training["rounds"], training["batch_size"], *local)
        if issubclass(kind, Model):
            factory = keras_factory(make_model, shape, checked=not self.stored)
            compiled = kind._compiles_well and not self.brief
            trainer: Trainer = KerasTrainer(factory, optimizer, work, compiled)
        else:  # PyTorch is optional.
            from fedgenbench.federated.client.torch_models import TorchFactory
            from fedgenbench.federated.client.torch_trainer import TorchTrainer

            mixed = training.get("precision") == "bfloat16"
            trainer = TorchTrainer(TorchFactory(make_model, shape, mixed), optimizer, work)
        trainer.factory.sends_frozen = self.sends_frozen
        private = bool(self.clip_norm)
        if (private or trainer.factory.tabular) and not self.stored:
            probing.find_updated(trainer.factory, self.spec)
        if private and not self.stored:
            _check_forgets(trainer.factory, self.spec)
        if trainer.factory.tabular:
            _check_serves_tables(trainer.factory.prototype, private)
        return trainer

    @property
    def inner(self) -> FedAvg:
        """How each cluster trains."""
        if self.settings.get("training.form") != "one_batch":
            return self.build(FedAvg)
        # Every step becomes a round, so that both forms see the same number of examples.
        work = self.trainer.work
        one_step = ClientWork(work.rounds * work.steps(self.client_size), work.batch_size, 1)
        return FedSgd(dataclasses.replace(self.trainer, work=one_step), weighted=True)

    @property
    def clusters(self) -> int:
        return self.settings["training.models"] or max(self.assignment) + 1

    @property
    def classes(self) -> int:
        return self.spec.classes

    @property
    def rows(self) -> int | None:
        return getattr(self.spec, "rows", None)

    @property
    def participation(self) -> float:
        cohort = self.settings.get("training.cohort")
        share = min(1.0, cohort / self.clients) if cohort else 1.0
        usual = self.settings.get("federation.participation", share)
        return self.settings.get("training.participation") or usual

    @property
    def rho(self) -> float:
        """Roughly a table's budget for one row, before any schema is learnt."""
        privacy = scope(self.settings, "privacy")
        return rho_of(privacy["epsilon"], privacy["delta"]) / privacy["rows_per_person"] ** 2

    @property
    def ema_decay(self) -> float:
        return self.settings.get("training.ema_decay", 0.0)

    @property
    def sampling_rule(self) -> str:
        return self.settings.get("sampling.rule", "model")

    @property
    def sampling(self) -> float:
        return self.settings["privacy.sampling"]

    @property
    def clip_norm(self) -> float:
        return self.settings.get("privacy.clip_norm", 0.0) if asked_by(self.settings) else 0.0

    @property
    def stages(self) -> Stages:
        stages = scope({**_DEFAULTS, **self.settings}, "stages")
        up, down = stages["compression"], stages["compression_down"]
        server = stages["server_optimizer"], stages["server_rate"], stages["server_momentum"]
        return Stages(
            up=codecs.named(up, stages["topk_share"]),
            down=codecs.named(up if down == "same" else down, stages["topk_share"]),
            server=server_optimizers.named(*server),
            dropout=stages["dropout"],
            clip_norm=self.clip_norm,
        )


def _parameters(kind: type) -> Iterator[tuple[str, inspect.Parameter]]:
    """A constructor's, and those that its `**options` pass on to its bases by keyword."""
    makers = [vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)]
    for depth, maker in enumerate(makers):
        _, *parameters = inspect.signature(maker).parameters.values()
        yield from ((p.name, p) for p in parameters if not depth or p.kind is p.KEYWORD_ONLY)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return


def _check_forgets(factory: ModelFactory, spec: Any) -> None:
    if names := probing.remembered(factory, spec):
        raise InterfaceError(
            "loss",
            f"keeps `{'`, `'.join(names)}` for a later loss or sample. Under privacy nothing may "
            "pass on without noise. Learn it as a parameter, or count by `batch.progress`.",
        )


def _check_serves_tables(model: Instance, private: bool) -> None:
    """The server draws a table, so it must have all that the model has learnt."""
    if model.learns_locally:
        raise InterfaceError(
            "local_variables", "cannot be used on tables, which the server samples."
        )
    if private and any(model.initial_weights[p].dtype == "f" for p in model.updated):
        raise InterfaceError(
            "loss",
            "keeps statistics of its batches, as batch normalisation does. Under privacy they "
            "never reach the server, which samples. Use layer normalisation.",
        )
