import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedgenbench.federated.aggregators import codecs, sparse
from fedgenbench.federated.algorithms.continual import plateau

SHARES = st.sampled_from([0, 0.002, 0.05, 0.5, 0.998, 1])


@settings(max_examples=200)
@given(st.integers(0, 99), st.integers(1, 300), st.integers(1, 300), SHARES, SHARES, st.booleans())
def test_a_packet_restores_exactly_what_was_sent(seed, rows, columns, live, kept, by_column):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(rows, columns)).astype(np.float32).round()  # Zeros travel too.
    support = rng.random(matrix.shape) < live
    wanted = rng.random(columns if by_column else matrix.shape) < kept
    packet = sparse.encode(matrix, wanted, support)
    restored, sent = sparse.decode(packet, support)
    np.testing.assert_array_equal(sent, wanted & support)
    np.testing.assert_array_equal(restored, matrix * sent)
    count, room = sent.sum(), support.sum()
    bounds = [-(-room // 8), 4 * count, 4 * (room - count), -(-columns // 8) if by_column else room]
    assert packet.values[0].size == count and packet.places.nbytes <= 1 + min(bounds)


@given(st.integers(0, 99), SHARES, st.sampled_from(["float16", "int8", "int4", "topk"]))
def test_a_compressed_packet_keeps_its_places_and_nearly_its_values(seed, kept, name):
    rng, codec = np.random.default_rng(seed), codecs.named(name, 0.5)
    matrix, known = rng.normal(size=(2, 30, 21)).astype(np.float32)
    support, wanted = rng.random(matrix.shape) < 0.6, rng.random(matrix.shape) < kept
    packet = sparse.encode(matrix, wanted, support, codec, rng, known)
    (restored, sent), offered = sparse.decode(packet, support, codec), wanted & support
    step = {"float16": 2e-3, "int8": 1 / 127, "int4": 1 / 7, "topk": 0}[name] * abs(matrix).max()
    assert abs(restored - matrix * sent).max() <= step
    if name == "topk" and offered.sum() > 1:
        moved = abs(matrix - known)
        assert sent.sum() == round(offered.sum() / 2) and not (sent & ~offered).any()
        assert moved[sent].min() >= moved[offered & ~sent].max()
    else:
        np.testing.assert_array_equal(sent, offered)


def test_the_rate_falls_after_three_rounds_without_a_new_best_and_then_stops():
    state, lr_scales = plateau.Plateau(), []
    for loss in (5, 6, 6, 4, 4, 4, 4, 4, 4, 4):
        state = plateau.after(state, loss, learning_rate=5e-10)
        lr_scales.append(state.pace)
    assert lr_scales == pytest.approx([1] * 6 + [1 / 3] * 3 + [0])
