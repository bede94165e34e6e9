"""Gives what earlier releases stored the form that today's code reads.

No other module knows that there were any.
"""

import csv
import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.results import Result, on_own_data
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import Generator, Plugin
from fedgenbench.data.errors import InputError

_OF_BENCHMARKS: Settings = {
    "privacy.unit": "client",
    "privacy.release": False,
    "privacy.noise": "seeded",
    "privacy.total_epsilon": 0.0,
    "clients.labelled": True,
    "images.classes": "",
    "images.sites": "",
    "images.bits": 0,
    "images.patient_column": "",
    "images.patient_ids": "auto",
    "privacy.images_per_patient": 0,
    "evaluation.classifier": "small",
    "table.encoding": "",
    "table.person_ids": "auto",
    "synthetic.punctuation": "standard",
}
_GONE = {"images.reading", "table.coding"}
IMPLIED: Settings = {
    **_OF_BENCHMARKS,
    "evaluation.features": "auto",
    "training.participation": 1.0,
    "training.cohort": 0,
    "training.beta2": 0.999,
    "training.weight_decay": 0.0,
    "training.clip_norm": 0.0,
    "training.schedule": "linear",
    "training.rate_warmup": 0.0,
    "training.ema_decay": 0.0,
    "training.precision": "float32",
    "training.server_steps": 6,
    "training.for_label": False,
    "training.marginals_a_round": 1,
    "training.form": "local_epoch",
    "training.sync_every": 0,
    "training.strategy": "fedavg",
    "penalty.strength": 0.01,
    "penalty.alpha": 0.01,
    "stages.compression": "none",
    "stages.compression_down": "same",
    "stages.topk_share": 0.05,
    "stages.server_optimizer": "sgd",
    "stages.server_rate": 0.0,
    "stages.server_momentum": 0.9,
    "stages.dropout": 0.0,
    "privacy.epsilon": 0.0,
    "privacy.delta": 1e-5,
    "privacy.clip_norm": 0.1,
    "privacy.private": False,
    "privacy.sampling": 0.1,
}
"""What a stored run acted by, where it is older than one of these settings."""


def in_effect(values: Settings) -> dict[str, Any]:
    """With what they imply, and without the details of a privacy that is off."""
    private = values.get("privacy.epsilon")
    known = {**IMPLIED, **values}.items()
    return {n: v for n, v in known if n not in _GONE and (private or not n.startswith("privacy."))}


def benchmark_settings(result: Result) -> dict[str, Any]:
    """Those that must agree for two runs to share a table."""
    own = {name: result.settings[name] for name in result.layout["benchmark_settings"]}
    return {name: value for name, value in {**_OF_BENCHMARKS, **own}.items() if name not in _GONE}


def trained_by(result: Result) -> str:
    """The version of the package that trained a run's generator."""
    known = result.provenance
    usual = "0.1.0" if known.get("first_release") else known["package_version"]
    return known.get("trained_by", usual)


def training_key(result: Result) -> str:
    """0.1.0 stored none. Its timing tells apart even two releases of one table."""
    if "keys" in result.provenance:
        return result.provenance["keys"]["training"]
    identity = result.generator, result.seed, result.settings, result.provenance, result.timing
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]


def has_scoring_key(result: Result, key: str) -> bool:
    return "keys" in result.provenance and result.provenance["keys"]["scoring"] == key


def has_scoring_code(result: Result, code: str) -> bool:
    """A run that recorded none is taken to have it."""
    return result.provenance.get("scoring_code", code) == code


def side_settings(result: Result) -> list[str]:
    """Those that cannot move its rank."""
    return result.layout.get("side_settings", [])


def generator(result: Result, row: Generator) -> Generator:
    """The row as it was when it made this run."""
    if row.origin and row.model and result.frozen_parameters is None:
        row = dataclasses.replace(row, sends_frozen=True)  # Its checkpoint is laid out so.
    if was_a_flow(result):
        from fedgenbench.models.flow import Flow

        own = {f"model.{name}": setting for name, setting in Flow.settings.items()}
        shared = {name: s for name, s in row.settings.items() if not name.startswith("model.")}
        return dataclasses.replace(row, model=Flow, settings=shared | own)
    if trained_by(result) != "0.1.0" or not row.model:
        return row
    if row.origin:
        return dataclasses.replace(row, model=_without_constraints(row.model))
    if result.benchmark in ("fedssyn_dsprites", "clustered_fashion_mnist", "confedmade"):
        return row
    from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
    from fedgenbench.models.conditional_vae import ConditionalVae

    class SampledByClients(row.strategy or FedAvg):  # type: ignore[misc]
        personalised = property(lambda _: True, lambda *_: None)

    return dataclasses.replace(row, strategy=SampledByClients, model=ConditionalVae)


def _row_of(result: Result) -> str:
    """The name of its built-in row, if it is of one."""
    own_name = result.provenance.get("renamed_from", result.generator)
    return "" if result.provenance.get("plug_in") else own_name


def was_a_flow(result: Result) -> bool:
    """Whether its diffusion row then had the model of today's `fedavg_flow`."""
    return _row_of(result).endswith("_diffusion") and "model.blocks" in result.settings


def of_an_older_model(result: Result) -> Settings:
    """What its built-in row acted by, where that is older than these settings of its own."""
    if _row_of(result) in ("fedgan", "fedavg_gan"):
        return {"model.detail": 0, "model.smoothness": 0.0}
    return {"training.beta1": 0.9} if was_a_flow(result) else {}


def _without_constraints(model: Any) -> Any:
    """Keras's constraints were ignored, so they would now change the stored weights."""

    def loss(self: Any, batch: Any) -> Any:
        value = model.loss(self, batch)  # Which builds the layers.
        for variable in self.variables:
            variable._constraint = None
        return value

    return type(model.__name__, (model,), {"loss": loss, "__module__": model.__module__})


def was_recoded(result: Result) -> bool:
    """Whether its built-in table then had bins for columns that now keep their codes."""
    stored_then = "table.coding" in result.settings or "table.person_ids" not in result.settings
    return result.benchmark == "flaim" and result.dataset in ("census", "nist_acs") and stored_then


def table_coding(folder: Path) -> dict[str, Any]:
    """The schema and size of a run on a user's table, which 0.2.0 kept in no checkpoint."""
    try:
        schema = (folder / "schema.toml").read_text("utf-8")
    except OSError as error:
        raise InputError(f"The run's schema is needed to draw from it: {error}.") from None
    rows = None
    if "\ninferred = true" in schema and (folder / "synthetic.csv").is_file():
        with (folder / "synthetic.csv").open(encoding="utf-8", newline="") as file:
            rows = sum(1 for _ in csv.reader(file)) - 1  # By default it had the table's size.
    return {"schema": schema, "rows": rows}


def other_data(result: Result, dataset: str) -> InputError:
    """For data whose fingerprint is not the stored run's."""
    own_table = result.benchmark == "flaim" and on_own_data(result)
    if own_table and "table.person_ids" not in result.settings and result.seed is not None:
        return InputError(
            f"The run is from before 0.3.0, which holds other rows of {dataset} out, so it cannot "
            "be scored or made again. `sample` still draws from it. For scores, start a new run."
        )
    return InputError(f"{dataset} is not the data that this run used. Give that with --dataset.")


def settings_of(result: Result) -> dict[str, Any]:
    """All that a stored run acted by."""
    values = {**IMPLIED, **of_an_older_model(result), **results.settings_of(result)}
    if _read_images_otherwise(result):
        values |= {"images.pages": "first", "images.ignore": "", "images.labels": ""}
        values |= {"images.site_bits": "guess", "images.given_splits": False}
        if "images of 32×32" in result.provenance["data_source"]:  # Mixed sizes became that.
            values["images.size"] = 32
        if _reads_images_plainly(result) or values["privacy.release"]:
            values["images.bits"] = values["images.bits"] or 16
    return {name: value for name, value in values.items() if name not in _GONE}


def is_its_data(result: Result, data: Any, only_to_draw: bool) -> bool:
    """Images that were misread then, such as those in 16-bit colour, still serve to draw more."""
    if data.fingerprint == result.provenance["data_hash"] or _reads_images_plainly(result):
        return True
    alike = _read_images_otherwise(result) and data.source == result.provenance["data_source"]
    return only_to_draw and alike


def _read_images_otherwise(result: Result) -> bool:
    own = result.benchmark == "custom_images" and Path(result.dataset).is_absolute()
    return own and "images.pages" not in result.settings


def _reads_images_plainly(result: Result) -> bool:
    """Without looking for the depth of 16-bit images, or for the names of numbered classes."""
    plain = result.settings.get("images.reading") == 1 or trained_by(result) == "0.1.0"
    return plain and result.benchmark == "custom_images" and Path(result.dataset).is_absolute()


def drop_older_curve(history: Sequence[dict[str, Any]]) -> None:
    """Version 1 of `federated_images` measured its curve in other features than today's."""
    for line in history:
        if "curve_samples" not in line:
            line.pop("frechet_distance", None)


def generator_traffic(result: Result) -> dict[str, Any]:
    """0.1.0 did not tell it from the benchmark's."""
    return result.communication.get("generator", result.communication)


def plug_in_codes(runs: Sequence[Result]) -> Callable[[Result], str]:
    """Gives each run's fingerprint. 0.1.0 kept only a hash of the bytes, and 0.2.0 kept both."""
    known = (run.provenance for run in runs if "plug_in_fingerprint" in run.provenance)
    by_bytes = {both["plug_in"]: both["plug_in_fingerprint"] for both in known}
    return lambda run: by_bytes.get(stored := run.provenance["plug_in"], stored) or ""


def was_edited(plugin: Plugin, result: Result, role: str, hashed: Callable[..., bytes]) -> bool:
    """For a run from before fingerprints, which hashed only the modules beside the main file."""
    stored = result.provenance.get("sources", {}).get(role)
    root = plugin.file and plugin.roots[plugin.file]
    beside = [source for path, source in plugin.sources.items() if plugin.roots[path] == root]
    if not stored:  # Only a hash of the generator's bytes was kept, and only if it had a file.
        from_files = plugin.reference and "=FILE.py:" not in result.provenance["command"]
        digest = hashlib.sha256(b"".join(beside)).hexdigest()
        return bool(role == "generator" and from_files and digest != result.provenance["plug_in"])
    if stored.get("class_hash") and not plugin.reference:
        return False  # That hash cannot be made again, and a script's other lines may have changed.
    hashes = None, hashed(plugin.sources.values()).hex(), hashed(beside).hex()
    return bool(plugin.file) and stored["files_hash"] not in hashes
