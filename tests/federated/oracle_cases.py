"""Computations that must give the same results on both runtimes.

Run as a module, it computes them on the stock runtime and stores the results.
"""

import collections
import os
import sys
from pathlib import Path

from fedgenbench.federated.runtime import startup

startup.load_tensorflow()

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.benchmarks.core import npz
from fedgenbench.data.examples import DataSpec
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.feddyn import FedDyn
from fedgenbench.federated.algorithms.averaging.fedprox import FedProx
from fedgenbench.federated.algorithms.averaging.fedsgd import FedSgd
from fedgenbench.federated.algorithms.averaging.scaffold import Scaffold
from fedgenbench.federated.algorithms.clustered.two_level import Clustered
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Adam
from fedgenbench.federated.runtime.context import Runtime
from fedgenbench.federated.runtime.handles import AtClients, open_at
from fedgenbench.models.centered_vae import CenteredVae
from scripts.timing import stock
from tests.federated import toys


def at_clients(dtype, shape=()):
    return tff.FederatedType(tff.TensorType(dtype, shape), tff.CLIENTS)


def aggregations(runtime):
    @tff.federated_computation(at_clients(np.float32, [2]), at_clients(np.float32))
    def compute(values, weights):
        mean = tff.federated_mean(values, weights)
        # A second trip, which needs the clients' values from before the first.
        subtract = tff.tensorflow.computation(lambda value, centre: (value - centre) ** 2)
        squares = tff.federated_map(subtract, (values, tff.federated_broadcast(mean)))
        return collections.OrderedDict(
            total=tff.federated_sum(values),
            plain=tff.federated_mean(values),
            weighted=mean,
            spread=tff.federated_sum(squares),
            squares=squares,
            low=tff.federated_min(weights),
            high=tff.federated_max(weights),
            count=tff.federated_sum(tff.federated_value(1, tff.CLIENTS)),
            made=tff.federated_sum(
                tff.federated_eval(tff.tensorflow.computation(lambda: tf.constant(2)), tff.CLIENTS)
            ),
        )

    rng = np.random.default_rng(0)
    return compute(list(rng.normal(size=(5, 2)).astype("f")), [1.0, 2.0, 3.0, 4.0, 0.5])


def sequences(runtime):
    element = collections.OrderedDict(
        x=tff.TensorType(np.float32, [None]), y=tff.TensorType(np.int32)
    )

    @tff.tensorflow.computation(element)
    def weigh(item):
        return tf.reduce_sum(item["x"]) * tf.cast(item["y"], tf.float32)

    @tff.tensorflow.computation(tff.SequenceType(element))
    def first_two(dataset):
        return dataset.take(2).reduce(1, lambda total, item: 2 * total + item["y"])

    # The stock runtime can neither sum a sequence, nor pass one between its two executors.
    plus = tff.tensorflow.computation(lambda total, item: total + item, np.float32, np.float32)

    @tff.federated_computation(tff.SequenceType(element))
    def on_client(data):
        weighed = tff.sequence_reduce(tff.sequence_map(weigh, data), 0.0, plus)
        return weighed, first_two(data)

    @tff.federated_computation(tff.FederatedType(tff.SequenceType(element), tff.CLIENTS))
    def compute(data):
        return tff.federated_map(on_client, data)

    def client(count):
        values = collections.OrderedDict(x=np.ones((count, 3), "f"), y=np.arange(count, dtype="i"))
        return tf.data.Dataset.from_tensor_slices(values)

    return compute([client(4), client(1), client(3)])


def python_exchanges(runtime):
    federation = Federation(Population(runtime, toys.clients((2, 5, 3)), 0, "test"), 1)
    return (
        federation.sum(lambda client, scale: client.examples.images.sum(0) * scale, np.float32(2)),
        federation.collect(lambda client, _: (client.examples.packed, len(client.examples))),
    )


def selection(runtime):
    pick = tff.tensorflow.computation(
        lambda t, key: t[key], tff.TensorType(np.float32, [3, 2]), np.int32
    )
    fold = tff.tensorflow.computation(
        lambda rows: rows.reduce(tf.zeros(2), lambda total, row: 10 * total + row),
        tff.SequenceType(tff.TensorType(np.float32, [2])),
    )

    @tff.federated_computation(
        at_clients(np.int32, [2]), tff.FederatedType(tff.TensorType(np.float32, [3, 2]), tff.SERVER)
    )
    def compute(keys, table):
        rows = tff.federated_select(keys, tff.federated_value(2, tff.SERVER), table, pick)
        return tff.federated_map(fold, rows)

    return compute([[0, 2], [1, 1], [2, 0]], np.arange(6, dtype="f").reshape(3, 2))


def learning_fedavg(runtime):
    def model():
        layer = tf.keras.layers.Dense(1, kernel_initializer="ones", input_shape=(2,))
        specs = tf.TensorSpec([None, 2]), tf.TensorSpec([None, 1])
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential([layer]), tf.keras.losses.MeanSquaredError(), specs
        )

    process = tff.learning.algorithms.build_weighted_fed_avg(
        model,
        tff.learning.optimizers.build_sgdm(0.05),
        tff.learning.optimizers.build_sgdm(1.0, momentum=0.9),
        model_aggregator=tff.learning.robust_aggregator(),
    )
    rng = np.random.default_rng(0)
    arrays = [(rng.random((n, 2), "f"), rng.random((n, 1), "f")) for n in (5, 8, 3)]
    data = [tf.data.Dataset.from_tensor_slices(pair).batch(2) for pair in arrays]
    state = process.initialize()
    for _ in range(3):
        output = process.next(state, data)
        state = output.state
    return process.get_model_weights(state).trainable, output.metrics["client_work"]


def rounds_of(make):
    def case(runtime):
        states, population = toys.play(runtime, make(), toys.clients((4, 6, 3, 5)))
        return states[-1], population.states

    return case


def vae_round(runtime):
    spec = DataSpec((64, 64, 1), classes=2, binary=True)
    factory = keras_factory(lambda: CenteredVae(spec, latent_size=2, width=4), spec.shape)
    method = FedAvg(KerasTrainer(factory, Adam(1e-3), ClientWork(2, 2, local_steps=2)))
    return toys.play(runtime, method, toys.clients((4, 4), spec), rounds=2)[0][-1]


CASES = {
    "aggregations": aggregations,
    "sequences": sequences,
    "python_exchanges": python_exchanges,
    "selection": selection,
    "learning_fedavg": learning_fedavg,
    "local": rounds_of(lambda: Local(toys.trainer(Adam(0.1), batch_size=2))),
    "fedavg": rounds_of(lambda: FedAvg(toys.trainer(batch_size=2), weighted=True)),
    "fedprox": rounds_of(lambda: FedProx(toys.trainer(), strength=0.5)),
    "scaffold": rounds_of(lambda: Scaffold(toys.trainer(), participation=0.5)),
    "feddyn": rounds_of(lambda: FedDyn(toys.trainer(), alpha=0.1, participation=0.5)),
    "fedsgd": rounds_of(lambda: FedSgd(toys.trainer(Adam(0.1), steps=1), weighted=True)),
    "clustered": rounds_of(
        lambda: Clustered(FedAvg(toys.trainer()), [0, 1, 0, 1], sync_every=2, sampling_rule="model")
    ),
    "vae_round": vae_round,
}


def leaves(value):
    if isinstance(value, tff.structure.Struct):
        value = list(value)
    if tf.nest.is_nested(value):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [np.asarray(value)]


class StockRuntime(Runtime):
    """Opens handles, hands the computation to TFF's own runtime, and wraps the results again."""

    def __init__(self):
        super().__init__(workers=1)
        self._stock = stock.context()

    def invoke(self, comp, arg):
        handles = []

        def opened(value):
            if isinstance(value, tff.structure.Struct):
                pairs = tff.structure.iter_elements(value)
                return tff.structure.Struct([(name, opened(item)) for name, item in pairs])
            if not isinstance(value, AtClients):
                return value
            handles.append(value)
            return [open_at(value, position) for position in range(len(value))]

        def wrapped(value, spec):
            if isinstance(spec, tff.StructType):
                return tuple(map(wrapped, value, spec.children()))
            if spec.placement is tff.SERVER:
                return value
            return AtClients.of([value] * len(handles[0]) if spec.all_equal else value)

        result = self._stock.invoke(comp, opened(arg))
        return wrapped(result, comp.type_signature.result) if handles else result


if __name__ == "__main__":
    with StockRuntime() as oracle:
        npz.save(Path(sys.argv[1]), {name: leaves(case(oracle)) for name, case in CASES.items()})
        # On an orderly exit TFF waits for its worker, which can ignore the signal to stop. The
        # caller ends the whole process group instead.
        os._exit(0)
