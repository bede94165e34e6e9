"""Clients make synthetic images, and the server pools, shuffles and deals them."""

import dataclasses

import numpy as np

from fedgenbench.benchmarks.running import Run
from fedgenbench.benchmarks.samples import draw_images
from fedgenbench.data.examples import Examples
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.protocol import Protocol


def synthesize(
    protocol: Protocol, published: Tree, client: Client, count: int, form: str
) -> Examples:
    """One client's labelled samples, in the form in which they are shared."""
    images, labels = draw_images(protocol, published, client, count)
    if form == "bernoulli":
        images = client.rng.random(images.shape, np.float32) < images
    spec = dataclasses.replace(client.examples.spec, binary=form != "grey")
    return Examples.from_images(spec, images, labels)


def shuffle_and_deal(run: Run, made: list[Examples]) -> list[Examples]:
    """Each client's equal part of everyone's samples. A binary image travels as 513 bytes."""

    def upload(client: Client, message: None) -> Tree:
        return client.examples.rows, client.examples.labels.astype(np.uint8)

    def receive(client: Client, part: Tree) -> None:
        client.state["dealt"] = part

    population = run.population("sharing", made)
    with run.one_round("sharing", population) as federation:
        rows, labels = map(np.concatenate, zip(*federation.collect(upload), strict=True))
        parts = np.split(federation.rng.permutation(len(labels)), len(federation))
        federation.run(receive, messages=[(rows[part], labels[part]) for part in parts])
    dealt = population.map_clients("dealt", lambda client: client.state["dealt"])
    return [Examples(made[0].spec, rows, labels.astype(np.int32)) for rows, labels in dealt]
