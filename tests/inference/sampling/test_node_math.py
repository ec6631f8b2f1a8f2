import numba
import numpy as np
import pytest
from scipy.special import softmax

from bayesmill.inference.sampling import node_math
from bayesmill.inference.sampling.elementwise import LOOP_STEP

STATE_COUNT, TANH_COUNT, UNIT_COUNT, ROW_COUNT = 3, 5, 7, 8 * LOOP_STEP
PRECISIONS = [(np.float32, False, 3e-7), (np.float64, False, 1e-8), (np.float64, True, 1e-14)]


@numba.njit
def evaluate_node(logits, readout, features, scratch, row_count, is_precise):
    node_math.apply_activations(features, TANH_COUNT, UNIT_COUNT, row_count, is_precise)
    for k in range(STATE_COUNT):
        node_math.add_readout(logits[k], readout[k], features, UNIT_COUNT, row_count)
    node_math.find_max_logits(logits, STATE_COUNT, scratch[0], row_count)
    node_math.exponentiate_logits(logits, STATE_COUNT, scratch[0], 1.0, logits, scratch[1], row_count, is_precise)


def draw_inputs(dtype):
    rng = np.random.default_rng(0)
    shapes = [(STATE_COUNT, ROW_COUNT), (STATE_COUNT, UNIT_COUNT), (UNIT_COUNT, ROW_COUNT), (2, ROW_COUNT)]
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize(("dtype", "is_precise", "tolerance"), PRECISIONS)
def test_node_matches_numpy(dtype, is_precise, tolerance):
    logits, readout, features, scratch = draw_inputs(dtype)
    logits[0, :4], features[0, :6] = [-np.inf, -1e30, -800, 800], [0, 1e-20, 19, -25, 1e30, -1e30]
    features[1] *= 6
    expected_features = np.vstack([np.tanh(features[:TANH_COUNT], dtype=float), features[TANH_COUNT:] ** 2])
    expected = softmax(logits + readout @ expected_features, axis=0)

    evaluate_node(logits, readout, features, scratch, ROW_COUNT, is_precise)

    np.testing.assert_allclose(features, expected_features, rtol=0, atol=tolerance)
    np.testing.assert_allclose(logits / scratch[1], expected, rtol=0, atol=10 * tolerance)
    assert (logits[0, :3] == 0).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_beyond_the_next_loop_step_are_unchanged(dtype):
    arrays, originals = draw_inputs(dtype), draw_inputs(dtype)
    evaluate_node(*arrays, LOOP_STEP + 1, False)
    for array, original in zip(arrays, originals, strict=True):
        np.testing.assert_array_equal(array[:, 2 * LOOP_STEP :], original[:, 2 * LOOP_STEP :])


def test_row_with_no_possible_state_has_total_zero():
    logits, readout, features, scratch = draw_inputs(np.float64)
    logits[:, 0] = -np.inf
    evaluate_node(logits, readout, features, scratch, ROW_COUNT, False)
    assert scratch[1, 0] == 0
