"""Builds the axes and series that `templates/charts.html` renders as SVG.

Coordinates are percentages of the plot area, and the browser lays out the text. A chart therefore fits any width and
writing system without JavaScript or inline styles, which the Content-Security-Policy forbids.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby

from bayesmill.report.formatting import format_percent, format_points, format_significant, is_known

#: The number of colour classes in `style.css`: c0 to c9.
_COLOUR_COUNT = 10
_MAX_TICK_INTERVALS = 5
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class ChartAxis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]
    is_logarithmic: bool = False

    def to_percent(self, value: float) -> float:
        """Return the coordinate of `value` on the axis, clamped to the range 0 to 100."""
        scale = math.log if self.is_logarithmic else float
        value = min(max(value, self.low), self.high)
        return round(100 * (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low)), 2)


@dataclass(frozen=True)
class ChartPoint:
    x: float
    #: NaN leaves a gap in the line.
    y: float
    low: float = math.nan
    high: float = math.nan
    tooltip: str = ""
    url: str | None = None


@dataclass(frozen=True)
class ChartSeries:
    label: str
    #: A colour class of `style.css`.
    colour: str
    points: Sequence[ChartPoint]

    @property
    def segments(self) -> list[list[ChartPoint]]:
        """The maximal sequences of consecutive points whose `y` is known."""
        return [list(group) for has_y, group in groupby(self.points, lambda point: is_known(point.y)) if has_y]


@dataclass(frozen=True)
class Chart:
    title: str
    x_axis: ChartAxis
    y_axis: ChartAxis
    series: Sequence[ChartSeries]

    def format_svg_points(self, points: Iterable[ChartPoint], y_attribute: str = "y") -> str:
        """Return the value of an SVG `points` attribute. `y_attribute` is "y", "low" or "high"."""
        pairs = ((point.x, getattr(point, y_attribute)) for point in points)
        return " ".join(
            f"{self.x_axis.to_percent(x)},{100 - self.y_axis.to_percent(y):.2f}" for x, y in pairs if is_known(y)
        )


def get_colour_class(index: int) -> str:
    return f"c{index % _COLOUR_COUNT}"


def build_linear_axis(
    label: str, values: Iterable[float], format_tick: Callable[[float], str] = format_significant
) -> ChartAxis:
    """Return an axis whose limits are round numbers that enclose `values`."""
    finite = _filter_finite(values) or [0.0]
    low, high = min(finite), max(finite)
    if math.isclose(low, high, abs_tol=1e-9):
        high = low + 1
    magnitude = 10.0 ** math.floor(math.log10((high - low) / _MAX_TICK_INTERVALS))
    step = next(magnitude * m for m in (1, 2, 5, 10) if high - low <= magnitude * m * _MAX_TICK_INTERVALS * (1 + 1e-9))
    ticks = [round(n * step, 12) for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    return ChartAxis(label, ticks[0], ticks[-1], {tick: format_tick(tick) for tick in ticks})


def build_share_axis(label: str) -> ChartAxis:
    return build_linear_axis(label, [0, 1], lambda share: format_percent(share, 0))


def build_difference_axis(differences: Iterable[float]) -> ChartAxis:
    """Return an axis that is symmetric about zero, with ticks in percentage points."""
    limit = max([0.01, *map(abs, _filter_finite(differences))])
    ticks = build_linear_axis("", [-limit, limit], format_points).ticks
    return ChartAxis("Difference", -limit, limit, {tick: label for tick, label in ticks.items() if abs(tick) <= limit})


def build_log_axis(
    label: str, values: Iterable[float], format_tick: Callable[[float], str] = format_significant
) -> ChartAxis:
    """Return an axis whose limits are round numbers that enclose the positive `values`."""
    positive = [value for value in _filter_finite(values) if value > 0] or [1.0]
    low, high = min(positive), max(positive)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    multiples = (1, 2, 5) if high < 20 * low else (1, 3) if high < 100 * low else (1,)
    candidates = [float(f"{multiple}e{power}") for power in powers for multiple in multiples]
    start = bisect_right(candidates, low) - 1
    ticks = candidates[start : max(bisect_left(candidates, high), start + 1) + 1]
    labels = {tick: format_tick(tick) for tick in ticks[:: math.ceil((len(ticks) - 1) / _MAX_TICK_INTERVALS)]}
    return ChartAxis(label, ticks[0], ticks[-1], labels, is_logarithmic=True)


def build_time_axis(label: str, timestamps: Sequence[float]) -> ChartAxis:
    low, high = min(timestamps), max(max(timestamps), min(timestamps) + 1)
    day_count = (high - low) / _SECONDS_PER_DAY
    patterns = ((180, "%d %b %Y"), (3, "%d %b"), (0.1, "%d %b %H:%M"), (0, "%H:%M:%S"))
    pattern = next(pattern for min_day_count, pattern in patterns if day_count > min_day_count)
    ticks = [low + (high - low) * index / 3 for index in range(4)]
    return ChartAxis(label, low, high, {tick: f"{datetime.fromtimestamp(tick, UTC):{pattern}}" for tick in ticks})


def _filter_finite(values: Iterable[float]) -> list[float]:
    return [float(value) for value in values if is_known(value) and math.isfinite(value)]
