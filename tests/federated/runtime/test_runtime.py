import threading
import weakref

import numpy as np
import psutil
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.federated.runtime.context import Runtime
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.federated.runtime.meter import Traffic
from fedgenbench.federated.runtime.pool import Pool, TreeFold


def at_clients(dtype, shape=()):
    return tff.FederatedType(tff.TensorType(dtype, shape), tff.CLIENTS)


def summing(dtype, shape):
    return tff.federated_computation(lambda x: tff.federated_sum(x), at_clients(dtype, shape))


@given(st.integers(1, 40).flatmap(lambda count: st.permutations(range(count))))
def test_the_fold_follows_one_tree_in_any_order_of_arrival(order):
    level = list(range(len(order)))
    while len(level) > 1:
        level = [
            tuple(level[i : i + 2]) if i + 1 < len(level) else level[i]
            for i in range(0, len(level), 2)
        ]
    fold = TreeFold(len(order), lambda left, right: (left, right))
    for position in order:
        fold.add(position, position)
    assert fold.result == level[0]


def test_sums_do_not_depend_on_the_number_of_workers():
    values = list(np.random.default_rng(0).lognormal(0, 6, (37, 500)).astype(np.float32))
    untouched = np.array(values)
    results = []
    for workers in (1, 2, 7):
        with Runtime(workers):
            results.append(summing(np.float32, [500])(values).tobytes())
    assert len(set(results)) == 1
    np.testing.assert_array_equal(values, untouched)


def test_client_values_are_freed_as_they_are_summed(runtime):
    alive, most = [], 0

    def produce(position):
        nonlocal most
        value = np.full(10, position, np.float32)
        alive.append(weakref.ref(value))
        most = max(most, sum(ref() is not None for ref in list(alive)))
        return value

    @tff.federated_computation(at_clients(np.float32, [10]))
    def two_aggregates(values):
        return tff.federated_sum(values), tff.federated_mean(values)

    total, mean = two_aggregates(AtClients(500, produce))
    assert (total[0], mean[0]) == (124_750, 249.5)
    assert len(alive) == 500, "each client is visited once, for both aggregates"
    assert most <= 8


def test_clients_run_at_the_same_time(runtime):
    meeting = threading.Barrier(2, timeout=60)
    assert summing(np.int32, [])(AtClients(4, lambda _: meeting.wait())) == 2


def test_workers_are_spread_over_the_devices():
    pool, meeting = Pool(4, ["first", "second"], lambda _: None), threading.Barrier(4, timeout=60)
    devices = pool.map(lambda _: (meeting.wait(), pool.device)[1], range(4))
    pool.close()
    assert sorted(devices) == ["first", "first", "second", "second"]


def test_a_clients_error_reaches_the_caller(runtime):
    with pytest.raises(ZeroDivisionError):
        summing(np.float32, [])(AtClients(5, lambda position: 1 / (position - 3)))


def test_it_opens_no_port_and_leaves_no_process_or_thread():
    me = psutil.Process()
    before = me.net_connections(), me.children(), threading.active_count()
    with Runtime():
        assert summing(np.int32, [])([1, 2]) == 3
        assert (me.net_connections(), me.children()) == before[:2]
    assert threading.active_count() == before[2]


def test_a_computation_called_on_a_client_runs_here_too(runtime):
    double = tff.tensorflow.computation(lambda x: 2 * x, np.int32)
    contexts = runtime.pool.map(lambda _: tff.framework.get_context_stack().current, range(2))
    assert contexts == [runtime, runtime]
    assert runtime.pool.map(double, range(3)) == [0, 2, 4]


def test_handles_stay_opaque(runtime):
    double = tff.tensorflow.computation(lambda x: 2 * x, np.int32)
    doubled = tff.federated_computation(
        lambda x: tff.federated_map(double, x), at_clients(np.int32)
    )
    assert doubled([1, 2]) == [2, 4]
    handle = doubled(AtClients.of([1, 2]))
    with pytest.raises(TypeError):
        list(handle)
    with pytest.raises(TypeError, match="live at the clients"):
        double(handle)
    assert runtime.meter.take() == {}
    assert summing(np.int32, [])(handle) == 6


def test_wrong_arguments_are_refused(runtime):
    with pytest.raises(TypeError, match=r"shape \(3,\)"):
        summing(np.float32, [2])([np.zeros(3)])
    with pytest.raises(TypeError, match="float64"):
        summing(np.int32, [])([0.5])
    mean = tff.federated_computation(
        lambda x, w: tff.federated_mean(x, w), *[at_clients(np.float32)] * 2
    )
    with pytest.raises(ValueError, match="number of clients"):
        mean([1.0], [1.0, 2.0])


def test_a_sum_over_nobody_is_zero(runtime):
    np.testing.assert_array_equal(summing(np.float32, [2])([]), [0, 0])


@pytest.mark.parametrize("select", [tff.federated_select, tff.federated_secure_select])
def test_select_costs_its_keys_and_slices(runtime, select):
    table_type = tff.TensorType(np.float32, [4, 5])
    row = tff.tensorflow.computation(lambda table, key: table[key], table_type, np.int32)

    @tff.federated_computation(at_clients(np.int32, [2]), tff.FederatedType(table_type, tff.SERVER))
    def fetch(keys, table):
        return select(keys, tff.federated_value(3, tff.SERVER), table, row)

    table = np.arange(20, dtype=np.float32).reshape(4, 5)
    np.testing.assert_array_equal(
        fetch([[3, 0], [1, 1], [2, 3]], table), table[[[3, 0], [1, 1], [2, 3]]]
    )
    assert runtime.meter.take() == {"training": Traffic(up=3 * 2 * 4, down=3 * 2 * 5 * 4)}
    with pytest.raises(ValueError, match="outside 0 to 3"):
        fetch([[4, 0]], table)


@pytest.mark.parametrize(
    ("secure_sum", "bound"), [(tff.federated_secure_sum_bitwidth, 3), (tff.federated_secure_sum, 7)]
)
def test_a_secure_sum_costs_its_declared_bits(runtime, secure_sum, bound):
    add = tff.federated_computation(lambda x: secure_sum(x, bound), at_clients(np.int32, [10]))
    np.testing.assert_array_equal(add([[7] * 10, [5] * 10]), [12] * 10)
    assert runtime.meter.take() == {"training": Traffic(up=2 * 4)}  # 30 bits are 4 bytes.
    for wrong in (8, -1):
        with pytest.raises(ValueError, match="from 0 to 7"):
            add([[wrong] * 10])


def test_sequences_may_be_lists_empty_or_ragged(runtime):
    @tff.tensorflow.computation(tff.SequenceType(tff.TensorType(np.float32, [None])))
    def total(batches):
        return batches.reduce(0.0, lambda so_far, batch: so_far + tf.reduce_sum(batch))

    assert total([[1.0, 2.0], [4.0]]) == 7
    assert total([]) == 0


def test_text_is_counted_by_its_length(runtime):
    @tff.federated_computation(tff.FederatedType(np.str_, tff.SERVER), at_clients(np.str_))
    def greet(word, names):
        join = tff.tensorflow.computation(lambda a, b: a + b, np.str_, np.str_)
        return tff.federated_map(join, (tff.federated_broadcast(word), names))

    assert greet("hé ", ["a", "bc"]) == ["hé a".encode(), "hé bc".encode()]
    assert runtime.meter.take() == {"training": Traffic(down=8)}


def test_functions_may_capture_values_around_them(runtime):
    @tff.federated_computation(tff.SequenceType(np.int32), np.int32)
    def shifted(items, shift):
        add = tff.tensorflow.computation(lambda a, b: a + b, np.int32, np.int32)
        return tff.sequence_map(tff.federated_computation(lambda x: add(x, shift), np.int32), items)

    assert shifted([1, 2], 10) == [11, 12]


def test_every_intrinsic_that_tff_can_emit_is_implemented():
    from tensorflow_federated.python.core.impl.compiler import intrinsic_defs

    from fedgenbench.federated.runtime.intrinsics import INTRINSICS

    defined = {
        v.uri for v in vars(intrinsic_defs).values() if type(v) is intrinsic_defs.IntrinsicDef
    }
    only_in_tffs_compiler = {"generic_divide", "generic_multiply", "generic_zero"}
    assert defined - only_in_tffs_compiler == INTRINSICS.keys()


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40))
def test_machines_that_pool_their_unmerged_nodes_get_the_same_tree(owners):
    def fold():
        return TreeFold(len(owners), lambda left, right: f"({left} {right})")

    alone, process_group, together = fold(), [fold() for _ in range(4)], fold()
    for position, owner in enumerate(owners):
        alone.add(position, str(position))
        process_group[owner].add(position, str(position))
    for machine in process_group:
        for (width, position), node in machine.take_unmerged().items():
            together.add(position, node, width)
    assert together.result == alone.result
