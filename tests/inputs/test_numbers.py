import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmill import InputError
from bayesmill.inputs.numbers import NumberFormat
from bayesmill.simulation.adjustment.share_parsing import parse_shares


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({}, ".5e1", 5),
        ({}, "5.", 5),
        ({}, "-5", None),
        ({}, "0,5", None),
        ({"allow_empty_fraction": False}, "5.", None),
        ({"signs": "+-−"}, "−5", -5),
        ({"signs": "+-−"}, "05", 5),
        ({"signs": "+-−"}, "x5", None),
        ({"decimal_separators": ".,"}, "0,5", 0.5),
        ({"thousands_separators": ", '"}, "1'200,000.5", 1_200_000.5),
        ({"thousands_separators": ","}, "0,200", None),
        ({"decimal_comma_lookahead": "$"}, "0,5", 0.5),
        ({"decimal_comma_lookahead": "%"}, "0,5", None),
        ({"max_digits": 2}, "123", None),
        ({"max_exponent_digits": 1}, "1e10", None),
    ],
)
def test_each_option_controls_its_notation(options, text, expected):
    number_format = NumberFormat(**options)
    assert (re.fullmatch(number_format.pattern, text) and number_format.parse_number(text)) == expected


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from([".,", ",."]))
def test_a_formatted_float_round_trips_as_a_scalar_and_in_a_column(value, separators):
    number_format = NumberFormat(signs="-", decimal_separators=separators[0], thousands_separators=separators[1])
    text = f"{value:,}".translate(str.maketrans(".,", separators))
    assert number_format.parse_number(text) == value
    np.testing.assert_array_equal(number_format.parse_numbers(pd.Index([text, "x"])), [value, np.nan])


def test_a_long_invalid_share_is_rejected_in_linear_time():
    """Quadratic backtracking over these digits would exceed the test timeout."""
    with pytest.raises(InputError, match="is not a share"):
        parse_shares({"yes": "1" * 1_000_000 + "x"}, "vote", False)
