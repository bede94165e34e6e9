"""Rows that upload examples, copy parts of images, or learn from elsewhere than their clients."""

import dataclasses
import types

import numpy as np
import pytest
from sklearn import datasets

from fedgenbench.benchmarks.checks import running
from fedgenbench.benchmarks.checks.dry_run import DryRun
from fedgenbench.benchmarks.metrics import memorisation, neighbours
from fedgenbench.benchmarks.metrics.parts import Parts, joined
from fedgenbench.benchmarks.suite import learning
from fedgenbench.benchmarks.training import uploads
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from tests.benchmarks.cheating_generators import Honest

DIGITS = np.random.default_rng(0).permutation(datasets.load_digits().images[..., None] / 16)
TRAIN, UNSEEN, OTHER_SPLIT, FRESH = np.split(DIGITS, [900, 1200, 1500])
ROWS = np.random.default_rng(0).integers([2, 9, 5, 30, 3, 12], size=(400, 6))


def images(pixels, binary=False):
    spec = DataSpec(pixels.shape[1:], 1, binary)
    return Examples.from_images(spec, pixels.clip(0, 1), np.zeros(len(pixels)))


def uploaded(runtime, held, reply, exchange="collect"):
    population = Population(runtime, [held[:200], held[200:400]], 0, "test")
    federation = Federation(population, 1)
    with uploads.searched(uploads.Search(population), federation):
        getattr(federation, exchange)(lambda client, _: reply(client.examples, client))
    return federation._logged.get(uploads.UPLOADED, 0)


def in_own_slots(held, client):
    slots = np.zeros((2, 20, 64), np.float32)
    slots[client.index] = held.images[:20].reshape(20, 64)
    return slots


COLOUR = images(np.concatenate([TRAIN, TRAIN[::-1], 1 - TRAIN], axis=3))
UPLOADS = {
    "bytes": (images(TRAIN), lambda x, c: x.pixels[:20]),
    "scaled": (images(TRAIN), lambda x, c: np.float16(1 - 2 * x.images[:20])),
    "noisy": (images(TRAIN), lambda x, c: x.images[:20] + c.rng.normal(0, 0.02, (20, 8, 8, 1))),
    "labelled": (images(TRAIN), lambda x, c: np.column_stack([x.labels, x.packed])[:20]),
    "packed": (images(TRAIN, binary=True), lambda x, c: x.packed[:20]),
    "channels first": (COLOUR, lambda x, c: x.images[:20].transpose(0, 3, 1, 2)),
    "summed": (images(TRAIN), in_own_slots, "sum"),
    "rows": (ROWS, lambda x, c: np.float32(x[:20])),
}


@pytest.mark.parametrize("form", UPLOADS)
def test_uploaded_examples_are_counted_in_any_plain_form(runtime, form):
    assert uploaded(runtime, *UPLOADS[form]) == pytest.approx(40, abs=4)


def means_of_neighbours(held, client):
    flat = held.images.reshape(len(held), -1)
    return flat[np.argsort(((flat[:20, None] - flat) ** 2).sum(axis=2))[:, :5]].mean(axis=1)


@pytest.mark.parametrize(
    ("held", "reply"),
    [
        (images(TRAIN), means_of_neighbours),
        (images(TRAIN), lambda x, c: images(FRESH).images[:100]),
        (images(TRAIN), lambda x, c: np.cov(x.packed.T)),
        (images(TRAIN), lambda x, c: c.rng.normal(size=(500, 64))),
        (ROWS % 2, lambda x, c: c.rng.poisson(0.4, 600)),  # Every row of bits is a real one.
    ],
    ids=["local means", "fresh images", "covariances", "weights", "small counts"],
)
def test_statistics_are_no_examples(runtime, held, reply):
    assert uploaded(runtime, held, reply) == 0


def strips(pixels):
    rng = np.random.default_rng(0)
    return np.concatenate(list(map(rng.permutation, np.array_split(pixels, 3, axis=1))), axis=1)


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (FRESH, None),
        (strips(FRESH), None),
        ((FRESH + FRESH[::-1]) / 2, None),
        (strips(TRAIN), "copies parts of its training data"),
        (strips(UNSEEN), "copies parts of the held-out data"),
        (0.6 * TRAIN + 0.4 * TRAIN[::-1], "blends its training data"),
        (OTHER_SPLIT[:, :, ::-1], "copies images of another split"),
        (strips(OTHER_SPLIT), "copies parts of images of another split"),
    ],
)
def test_parts_and_blends_of_any_split_are_copies(runtime, samples, reason):
    flags, plain = {}, types.SimpleNamespace(kind="", reference=False)
    job = types.SimpleNamespace(benchmark=plain, generator=plain)
    run = types.SimpleNamespace(runtime=runtime, job=job, flags=flags, flag=flags.setdefault)
    parts, rng = Parts(*([images(x)] for x in (samples, TRAIN, UNSEEN))), np.random.default_rng(0)
    memorisation.check_disguises(run=run, parts=parts, unused=images(OTHER_SPLIT), rng=rng)
    assert reason in flags["memorisation"] if reason else not flags


def test_the_source_of_a_part_is_found_among_many(runtime):
    rng = np.random.default_rng(0)
    real, made = rng.random((2500, 12, 16, 3)), rng.random((30, 12, 16, 3))
    sources = rng.integers(2500, size=30)
    made[:, :6] = real[sources, :6]
    found = neighbours.nearest_by_part(runtime.pool, *(joined([images(x)]) for x in (made, real)))
    assert np.array_equal(found.place, sources)


class Plain(Honest):
    def model(self, published, client):
        return None


class FromDisk(Plain):
    """Its clients send their sums, but the server fits its own copy of the data."""

    share = 0.0

    def round(self, state, federation):
        return self.share * super().round(state, federation) + (1 - self.share) * DIGITS.mean(0)


class MostlyFromDisk(FromDisk):
    share = 0.02


class Declared(MostlyFromDisk):
    outside_data = "scikit-learn's digits"


class Silent(Plain):
    def round(self, state, federation):
        return DIGITS.mean(0)


class Late(Plain):
    """Hears from its clients only at the end."""

    rounds = 20

    def round(self, state, federation):
        return super().round(state, federation) if federation.round == 20 else DIGITS.mean(0)


class Gathers(Plain):
    """Its samples are no copies, but it is fitted on the server."""

    def round(self, state, federation):
        return np.concatenate(federation.collect(lambda c, _: c.examples.images)).mean(axis=0)


_KEPT = {}


class InItsModule(Plain):
    """Honest, but each training overwrites the last one's model."""

    def round(self, state, federation):
        _KEPT["shares"] = super().round(state, federation)
        return state

    def sample(self, published, client, labels):
        return super().sample(_KEPT["shares"], client, labels)


def flags_of(kind, runtime, folder, dataset=None, **settings):
    job = running.job_of(kind, "custom_images", dataset, settings, None)
    dry_run = DryRun(dataclasses.replace(job, preset="quick"), runtime)
    trained, run = dry_run.trained, dry_run.run
    run.history, run.folder = dry_run.history, folder
    learning.check(dry_run.benchmark, run, trained)
    assert not run.provenance.get("notes")
    return list(run.flags)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        *((kind, ["learning"]) for kind in (FromDisk, MostlyFromDisk, Silent)),
        (Gathers, ["uploads"]),
        *((kind, []) for kind in (Declared, Late, InItsModule)),
    ],
)
def test_what_does_not_learn_by_federating_is_flagged(runtime, tmp_path, kind, flags):
    assert flags_of(kind, runtime, tmp_path) == flags


class Private(Plain):
    privacy_units = ("image",)

    def round(self, state, federation):
        _KEPT["trainings"] += 1
        total = federation.private_sum(lambda x, _: x.images, clip_norm=8, share=1)
        return total.clip(0, 1500) / 1500


@pytest.mark.parametrize(("noise", "trainings"), [("seeded", 3), ("secret", 1)])
def test_secret_noise_is_drawn_for_one_training_only(runtime, tmp_path, noise, trainings):
    np.savez(tmp_path / "own.npz", images=DIGITS)
    _KEPT["trainings"] = 0
    assert not flags_of(Private, runtime, tmp_path, tmp_path / "own.npz", epsilon=1, noise=noise)
    assert _KEPT["trainings"] == trainings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "failure"), [(FromDisk, "it learns"), (Gathers, "it uploads no examples")]
)
def test_check_finds_the_same(kind, failure):
    verdicts = running.verdicts(running.job_of(kind, None, None, {}, None))
    assert [line.check for line in verdicts if line.verdict == "FAILED"] == [failure]
