"""One run of `custom_images`."""

import numpy as np

from fedgenbench.benchmarks import training
from fedgenbench.benchmarks.custom import pictures
from fedgenbench.benchmarks.metrics import declared, features, memorisation, usefulness
from fedgenbench.benchmarks.pictures import generator_curves
from fedgenbench.benchmarks.running import Run
from fedgenbench.benchmarks.samples import TrainedGenerator, as_arrays, restored, shares_by_size
from fedgenbench.benchmarks.training import STAGE
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.models.base import apply_in_batches

_MOST_COMPARED = 2000


def population_of(run: Run, protocol: Protocol) -> Population:
    held = run.data.train
    return run.population(STAGE, [concatenate(held)] if run.job.generator.pooled else held)


def execute(run: Run) -> None:
    for note in run.data.notes:
        run.note(note)
    protocol = run.build_generator()
    population = population_of(run, protocol)
    trained = TrainedGenerator(protocol, population, training.train(run, protocol, population))
    samples = _samples(run, trained, run.settings["synthetic.count"])
    run.export(_arrays(run, samples), lambda: _arrays(run, run.data.held_out))

    _score_samples(run, concatenate(samples))
    _score_likelihood(run, trained)

    run.activity = "pictures"
    name = run.job.generator.name
    pictures.samples(run.folder / "samples.png", name, run.data, samples)
    generator_curves(run.folder / "training.png", name, run.history)


def _samples(run: Run, trained: TrainedGenerator, count: int) -> list[Examples]:
    """Each client's share of `count`, labelled like its own images."""
    shares = shares_by_size(count, list(map(len, run.data.train)))

    def draw(user: int) -> Examples:
        client = trained.client(user, f"samples {user}")
        client.examples = run.data.train[user]  # In a pooled run, the client holds everyone's.
        return trained.draw(client, shares[user])

    return trained.map_at(draw, range(len(shares)))


def _arrays(run: Run, per_client: list[Examples]) -> dict[str, np.ndarray]:
    arrays = as_arrays(per_client) | {"client_names": np.array(run.data.names)}
    if not run.data.class_names:
        del arrays["labels"]
        return arrays
    return arrays | {"class_names": np.array(run.data.class_names)}


def _score_samples(run: Run, samples: Examples) -> None:
    def mixed(name: str, examples: Examples) -> Examples:
        return examples[run.rng("compared", name).permutation(len(examples))]

    train, held_out = (concatenate(part) for part in (run.data.train, run.data.held_out))
    made, train, unseen = mixed("samples", samples), mixed("train", train), mixed("held", held_out)
    compared, unseen = made[:_MOST_COMPARED], unseen[:_MOST_COMPARED]
    features.RandomFeatures(run, train[:_MOST_COMPARED]).score_parts([unseen], [compared], [train])
    run.record(**memorisation.compare(run.runtime.pool, [compared], [train], [unseen]))
    if run.data.spec.classes > 1:
        usefulness.score(run, samples, train[: len(samples)], unseen, "dense")
    else:
        run.omit(declared.names(declared.TRAINED_ON_SAMPLES), "the images have no classes")


def _score_likelihood(run: Run, trained: TrainedGenerator) -> None:
    if not trained.ask(lambda model: hasattr(model, "log_likelihood")):
        run.omit(["nll"], "the generator has no `log_likelihood` method")
        return
    most, draws = (
        run.settings[f"evaluation.{n}"] for n in ("likelihood_images", "importance_draws")
    )
    users = [user for user, own in enumerate(run.data.held_out) if len(own)]

    def of_user(at: int) -> float:
        model, rng = trained.model(users[at]), run.rng("nll", users[at])
        images = run.data.held_out[users[at]][:most]
        return apply_in_batches(lambda b: model.log_likelihood(b, draws), images, rng, 50).mean()

    sizes = [len(run.data.held_out[user]) for user in users]
    run.record(nll=-np.average(trained.map_at(of_user, users), weights=sizes))


def resample(run: Run, count: int, checkpoint: float | None) -> dict[str, np.ndarray]:
    return _arrays(run, _samples(run, restored(run, checkpoint), count))
