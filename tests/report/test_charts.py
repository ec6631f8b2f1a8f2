import math

from hypothesis import given
from hypothesis import strategies as st

from bayesmill.report.charts import ChartPoint, ChartSeries, build_linear_axis, build_log_axis


@given(st.lists(st.floats(-1e6, 1e6) | st.just(math.nan), max_size=6))
def test_an_axis_encloses_its_values_with_a_few_ticks(values):
    known_values = [value for value in values if not math.isnan(value)]
    axis = build_linear_axis("", values)
    assert 2 <= len(axis.ticks) <= 7
    assert all(axis.low - 1e-3 <= value <= axis.high + 1e-3 for value in known_values)
    log_axis = build_log_axis("", [value for value in known_values if value > 1e-9])
    assert 2 <= len(log_axis.ticks) <= 6
    assert all(0 <= log_axis.to_percent(value) <= 100 for value in known_values)


def test_a_logarithmic_axis_spaces_powers_evenly():
    axis = build_log_axis("", [1.5, 70])
    assert [axis.to_percent(value) for value in (1, 10, 100)] == [0, 50, 100]


def test_a_missing_point_splits_a_series_into_segments():
    series = ChartSeries("", "c0", [ChartPoint(x, y) for x, y in enumerate([0.1, 0.2, math.nan, 0.4])])
    assert [[point.x for point in segment] for segment in series.segments] == [[0, 1], [3]]
