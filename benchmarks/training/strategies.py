"""The one table from a strategy's name to its protocol, and from a model's name to its class."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedgenbench.benchmarks.core.privacy import asked_by
from fedgenbench.benchmarks.core.settings import LATER_SETTINGS, Settings, scope
from fedgenbench.benchmarks.training.hyperparameters import CHECKPOINTS, by_dp_sgd
from fedgenbench.data.tables.schema import TableSpec
from fedgenbench.federated.aggregators import codecs, server_optimizers
from fedgenbench.federated.aggregators.aggregator import Aggregator, Stages
from fedgenbench.federated.algorithms.averaging.code_density import FedAvgWithDensity
from fedgenbench.federated.algorithms.averaging.custom import Averaging
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.feddyn import FedDyn
from fedgenbench.federated.algorithms.averaging.fedprox import FedProx
from fedgenbench.federated.algorithms.averaging.fedsgd import FedSgd
from fedgenbench.federated.algorithms.averaging.scaffold import Scaffold
from fedgenbench.federated.algorithms.averaging.server_generator import ServerGenerator
from fedgenbench.federated.algorithms.clustered.auto_clustered import AutoClustered
from fedgenbench.federated.algorithms.clustered.ifca import Ifca
from fedgenbench.federated.algorithms.clustered.per_cluster import PerCluster
from fedgenbench.federated.algorithms.clustered.two_level import Clustered
from fedgenbench.federated.algorithms.continual.ewc import Ewc
from fedgenbench.federated.algorithms.continual.fedcurv import FedCurv
from fedgenbench.federated.algorithms.continual.fedweit import FedWeit, Masking
from fedgenbench.federated.algorithms.continual.task_mixture import TaskMixture
from fedgenbench.federated.algorithms.dp_sgd import DpSgd
from fedgenbench.federated.algorithms.federated_pca import FederatedPca
from fedgenbench.federated.algorithms.images.class_means import ClassMeans
from fedgenbench.federated.algorithms.images.dp_merf import DpMerf
from fedgenbench.federated.algorithms.images.dp_mixture import DpMixture
from fedgenbench.federated.algorithms.images.ensemble import Ensemble
from fedgenbench.federated.algorithms.images.gmm import FederatedGmm
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.algorithms.real_data import RealData, RealRows
from fedgenbench.federated.algorithms.tabular.aim import LocalAim
from fedgenbench.federated.algorithms.tabular.augflaim import OracleFlaim, PrivateFlaim
from fedgenbench.federated.algorithms.tabular.distaim import DistAim
from fedgenbench.federated.algorithms.tabular.dp_ctgan import DpCtgan
from fedgenbench.federated.algorithms.tabular.flaim import NaiveFlaim
from fedgenbench.federated.algorithms.tabular.marginal_method import MarginalMethod, Plan
from fedgenbench.federated.algorithms.tabular.mst import Mst
from fedgenbench.federated.algorithms.tabular.pooled_aim import PooledAim
from fedgenbench.federated.algorithms.tabular.unchosen_marginals import Independent, RandomMarginals
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.client import probing
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.model_factory import Instance, ModelFactory
from fedgenbench.federated.client.optimizers import OPTIMIZERS
from fedgenbench.federated.client.trainer import Trainer
from fedgenbench.models.autoencoder import Autoencoder
from fedgenbench.models.base import Model
from fedgenbench.models.beta_vae import BetaVae
from fedgenbench.models.centered_vae import CenteredVae
from fedgenbench.models.classifiers import Classifier
from fedgenbench.models.conditional_vae import ConditionalVae
from fedgenbench.models.decomposition import Penalty
from fedgenbench.models.feature_matcher import FeatureMatcher
from fedgenbench.models.flow import Flow
from fedgenbench.models.made import Made
from fedgenbench.models.patch_gan import PatchGan
from fedgenbench.models.patch_vae import PatchVae, PatchVaeWithLocalEncoder
from fedgenbench.models.spatial_vae import SpatialVae
from fedgenbench.models.table_diffusion import TableDiffusion

MODELS: Mapping[str, type] = {
    "autoencoder": Autoencoder,
    "beta_vae": BetaVae,
    "centered_vae": CenteredVae,
    "classifier": Classifier,
    "conditional_vae": ConditionalVae,
    "feature_matcher": FeatureMatcher,
    "flow": Flow,
    "made": Made,
    "patch_gan": PatchGan,
    "patch_vae": PatchVae,
    "patch_vae_with_local_encoder": PatchVaeWithLocalEncoder,
    "spatial_vae": SpatialVae,
    "table_diffusion": TableDiffusion,
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that a strategy is built from.

    Attributes:
      spec: The public description of the data.
      settings: The run's. `model.*` are the model's arguments; the other scopes are the strategy's.
      model: A name in `MODELS`, or a `Model` subclass. Empty if the strategy trains none.
      weighted: Whether means are weighted by the clients' sizes.
      clusters: Each client's true cluster, where there are any.
      client_size: The examples of a client, where all have equally many.
      first_release: Whether it rebuilds a run of the first release.
      clients: Their number, where a cohort's size depends on it.
      stored: Whether it rebuilds a trained run, which no check of its model may refuse any more.
    """

    spec: Any
    settings: Settings
    model: str | type = ""
    weighted: bool = False
    clusters: Sequence[int] = ()
    client_size: int = 0
    first_release: bool = False
    clients: int = 0
    stored: bool = False

    def build(self, strategy: str | type) -> Protocol:
        """Takes a name in `STRATEGIES`, a `Protocol` subclass, or "" to follow the settings."""
        if isinstance(strategy, type):
            protocol = strategy(self.spec, **self._arguments(strategy))
            if isinstance(protocol, Averaging):
                fedavg = _averaging(FedAvg, self) if self.model else None
                template = Aggregator([], [], self.stages, self.participation, self.weighted)
                protocol._attach(fedavg.aggregator if fedavg else template, fedavg)
            return protocol
        return STRATEGIES[strategy or self.settings["training.strategy"]](self)

    def scope(self, prefix: str) -> dict[str, Any]:
        return scope(self.settings, prefix)

    def _arguments(self, kind: Any) -> dict[str, Any]:
        """A protocol and the model that it trains each get the `model.*` that they declare."""
        arguments = self.scope("model")
        if kind.__module__.startswith("fedgenbench."):  # Ours are declared in the specs.
            return arguments
        return {name: arguments[name] for name in kind.settings}

    @property
    def blueprint(self) -> tuple[Callable[[], Any], type, Sequence[int]]:
        """What makes the model, its class, and the shape of an example."""
        kind = MODELS[self.model] if isinstance(self.model, str) else self.model
        shape = (len(self.spec.sizes),) if isinstance(self.spec, TableSpec) else self.spec.shape
        return functools.partial(kind, self.spec, **self._arguments(kind)), kind, shape

    @functools.cached_property
    def trainer(self) -> Trainer:
        make_model, kind, shape = self.blueprint
        training = scope({**LATER_SETTINGS, **self.settings}, "training")
        optimizer = OPTIMIZERS[training.get("optimizer", "sgd")](
            training["learning_rate"],
            training.get("rate_decay", 0),
            training.get("beta1", 0.9),
            training["beta2"],
            training["rate_warmup"],
            training["schedule"] == "cosine",
            training["weight_decay"],
            training["clip_norm"],
        )
        local = training.get("local_steps", 0), training.get("local_epochs", 0)
        work = ClientWork(training["rounds"], training["batch_size"], *local)
        if issubclass(kind, Model):
            factory = keras_factory(make_model, shape, self.first_release)
            trainer: Trainer = KerasTrainer(factory, optimizer, work, self.model == "made")
        else:  # PyTorch is optional.
            from fedgenbench.federated.client.torch_models import TorchInstance
            from fedgenbench.federated.client.torch_trainer import TorchTrainer

            trainer = TorchTrainer(ModelFactory(make_model, shape, TorchInstance), optimizer, work)
        private = self.stages.private or by_dp_sgd(self.settings)
        if (private or trainer.factory.tabular) and not self.stored:
            probing.find_updated(trainer.factory, self.spec)
        if private and not self.stored:
            _check_forgets(trainer.factory, self.spec)
        if trainer.factory.tabular:
            _check_serves_tables(trainer.factory.prototype, bool(asked_by(self.settings)))
        return trainer

    @property
    def participation(self) -> float:
        cohort = self.settings.get("training.cohort")
        share = min(1.0, cohort / self.clients) if cohort else 1.0
        usual = self.settings.get("federation.participation", share)
        return self.settings.get("training.participation") or usual

    @property
    def ema_decay(self) -> float:
        return self.settings.get("training.ema_decay", 0.0)

    @property
    def sampling_rule(self) -> str:
        return self.settings.get("sampling.rule", "model")

    @property
    def stages(self) -> Stages:
        if not (stages := self.scope("stages")):
            return Stages()
        up, down = stages["compression"], stages["compression_down"]
        server = stages["server_optimizer"], stages["server_rate"], stages["server_momentum"]
        return Stages(
            up=codecs.named(up, stages["topk_share"]),
            down=codecs.named(up if down == "same" else down, stages["topk_share"]),
            server=server_optimizers.named(*server),
            dropout=stages["dropout"],
            clip_norm=self.settings["privacy.clip_norm"] if asked_by(self.settings) else 0.0,
        )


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


def _dp_sgd(recipe: Recipe) -> Protocol:
    if any(group.every > 1 for group in recipe.trainer.groups.values()):
        raise ValueError("DP-SGD steps all groups together. Leave `group_every` out.")
    if recipe.trainer.factory.prototype.updated:
        raise InterfaceError(
            "loss",
            "changes a variable, which DP-SGD resets for each example. Use `batch.progress` to "
            "count, and layer normalisation in place of batch normalisation.",
        )
    if recipe.trainer.factory.prototype.learns_locally:
        raise InterfaceError("local_variables", "cannot be trained by DP-SGD. Try unit=client.")
    return DpSgd(
        recipe.trainer,
        rows=getattr(recipe.spec, "rows", None),
        participation=recipe.participation,
        sampling=recipe.settings["privacy.sampling"],
        clip_norm=recipe.settings["privacy.clip_norm"],
        sampling_rule=recipe.sampling_rule,
        ema_decay=recipe.ema_decay,
    )


def _averaging(kind: type[FedAvg], recipe: Recipe, **options: Any) -> FedAvg:
    return kind(
        recipe.trainer,
        participation=recipe.participation,
        weighted=recipe.weighted,
        stages=recipe.stages,
        sampling_rule=recipe.sampling_rule,
        ema_decay=recipe.ema_decay,
        **options,
    )


def _shared_model(kind: type[FedAvg], recipe: Recipe, **options: Any) -> Protocol:
    """Among clustered clients it is one big cluster, so that it samples as their models do."""
    strategy = _averaging(kind, recipe, **options)
    if not recipe.clusters:
        return strategy
    return PerCluster(strategy, [0] * len(recipe.clusters), sampling_rule=recipe.sampling_rule)


def _within_cluster(recipe: Recipe) -> FedAvg:
    if recipe.settings.get("training.form") != "one_batch":
        return _averaging(FedAvg, recipe)
    # Every step becomes a round, so that both forms see the same number of examples.
    work = recipe.trainer.work
    one_step = ClientWork(work.rounds * work.steps(recipe.client_size), work.batch_size, 1)
    return FedSgd(dataclasses.replace(recipe.trainer, work=one_step), weighted=True)


def _two_levels(kind: type[Clustered], recipe: Recipe, clusters: Any) -> Protocol:
    sync_every, rule = recipe.settings.get("training.sync_every", 0), recipe.sampling_rule
    return kind(_within_cluster(recipe), clusters, sync_every=sync_every, sampling_rule=rule)


def _cluster_count(recipe: Recipe) -> int:
    return recipe.settings["training.models"] or max(recipe.clusters) + 1


def _ifca(recipe: Recipe) -> Protocol:
    warm_up, rule = recipe.settings["training.warm_up"], recipe.sampling_rule
    inner = _within_cluster(recipe)
    return Ifca(inner, _cluster_count(recipe), warm_up=warm_up, sampling_rule=rule)


def _fedweit(kind: type[FedWeit], recipe: Recipe) -> Protocol:
    training = recipe.scope("training")
    options = {name: training[name] for name in ("sparsity", "by_magnitude", "on_plateau")}
    penalty, masking = Penalty(**recipe.scope("penalty")), Masking(**recipe.scope("masking"))
    options |= {"participation": recipe.participation, "stages": recipe.stages}
    return kind(recipe.trainer, penalty, masking, **options)


def _table_options(recipe: Recipe) -> dict[str, Any]:
    return (
        {"participation": recipe.participation} | recipe.scope("model") | recipe.scope("training")
    )


def _marginal_method(kind: type[MarginalMethod], recipe: Recipe) -> Protocol:
    options = {"rounds": 1} | _table_options(recipe)
    plan = {f.name: options.pop(f.name) for f in dataclasses.fields(Plan) if f.name in options}
    return kind(recipe.spec, Plan(**plan), **options)


STRATEGIES: Mapping[str, Callable[[Recipe], Protocol]] = {
    "none": lambda r: Protocol(r.spec),
    "external": lambda r: Protocol(r.spec),
    "local": lambda r: Local(r.trainer, sampling_rule=r.sampling_rule, ema_decay=r.ema_decay),
    "fedavg": lambda r: _shared_model(FedAvg, r),
    "fedavg_with_density": lambda r: _averaging(
        FedAvgWithDensity,
        r,
        spec=r.spec,
        components=r.settings["sampling.components"],
        fitted_at=CHECKPOINTS,
    ),
    "fedprox": lambda r: _shared_model(FedProx, r, strength=r.settings["penalty.strength"]),
    "scaffold": lambda r: _shared_model(Scaffold, r),
    # A layer has a kernel and a bias.
    "fedpvr": lambda r: _shared_model(Scaffold, r, corrected=2 * r.settings["penalty.layers"]),
    "feddyn": lambda r: _shared_model(FedDyn, r, alpha=r.settings["penalty.alpha"]),
    "server_generator": lambda r: _averaging(
        ServerGenerator, r, classes=r.spec.classes, server_steps=r.settings["training.server_steps"]
    ),
    "ensemble": lambda r: Ensemble(
        r.trainer, r.spec.classes, r.participation, ema_decay=r.ema_decay
    ),
    "federated_gmm": lambda r: FederatedGmm(
        r.spec,
        **r.scope("model"),
        rounds=r.settings["training.rounds"],
        participation=r.participation,
    ),
    "dp_mixture": lambda r: r.build(DpMixture),
    "dp_merf": lambda r: DpMerf(r.trainer, r.spec.classes),
    "class_means": lambda r: r.build(ClassMeans),
    "clustered": lambda r: _two_levels(Clustered, r, r.clusters),
    "auto_clustered": lambda r: _two_levels(AutoClustered, r, _cluster_count(r)),
    "ifca": _ifca,
    "ewc": lambda r: Ewc(r.trainer, **r.scope("penalty")),
    "fedcurv": lambda r: _averaging(FedCurv, r, **r.scope("penalty")),
    "fedweit": lambda r: _fedweit(FedWeit, r),
    "task_mixture": lambda r: _fedweit(TaskMixture, r),
    "federated_pca": lambda r: r.build(FederatedPca),
    "real_images": lambda r: r.build(RealData),
    "real_rows": lambda r: r.build(RealRows),
    "aim": lambda r: _marginal_method(LocalAim, r),
    "distaim": lambda r: _marginal_method(DistAim, r),
    "pooled_aim": lambda r: _marginal_method(PooledAim, r),
    "mst": lambda r: _marginal_method(Mst, r),
    "naive_flaim": lambda r: _marginal_method(NaiveFlaim, r),
    "augflaim_private": lambda r: _marginal_method(PrivateFlaim, r),
    "augflaim_oracle": lambda r: _marginal_method(OracleFlaim, r),
    "random_marginals": lambda r: _marginal_method(RandomMarginals, r),
    "independent": lambda r: _marginal_method(Independent, r),
    "dp_sgd": _dp_sgd,
    "dp_ctgan": lambda r: DpCtgan(r.spec, **_table_options(r)),
}
