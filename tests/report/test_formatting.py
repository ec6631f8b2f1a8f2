import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmill.report import formatting


@pytest.mark.parametrize("missing_value", [None, math.nan, pd.NA])
def test_a_missing_value_is_never_formatted_as_a_number(missing_value):
    for formatter in (
        formatting.format_percent,
        formatting.format_points,
        formatting.format_decimal,
        formatting.format_integer,
        formatting.format_duration,
    ):
        assert formatter(missing_value) == "–"
    assert formatting.format_usd(missing_value) == "unknown"


@given(st.floats(1e-11, 1 - 1e-11))
def test_a_share_strictly_between_0_and_1_is_never_formatted_as_0_or_100_percent(share):
    assert float(formatting.format_percent(share).strip("<>%")) not in (0, 100)
    assert float(formatting.format_percent(share).strip("<>%")) == pytest.approx(100 * share, abs=0.1)


@given(st.floats(1e-6, 1e6))
def test_a_small_cost_keeps_two_significant_digits(cost):
    assert float(formatting.format_usd(cost).strip("$").replace(",", "")) == pytest.approx(cost, rel=0.05, abs=1e-6)
