"""Formats values for the pages. A missing value is never shown as zero."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import wraps
from typing import Any

import pandas as pd

MISSING_TEXT = "–"
#: Stored messages address the command line. A page gives its own next step.
_ERROR_REPLACEMENTS = {
    r", then run again with --run-id \S+\. Only what is missing is paid for\.": ".",
    r" ?Raise the budget and resume under the same run ID: the replies so far are kept\.": "",
    r"\n(Raise the budget and r|R)emove the cause\.$": "",
    r"start a new run with --reuse \S+ and no --run-id\. In Airflow, ": "",
    r", or resume it with `--run-id`": "",
    r"Resume one with `bayesmill distill STUDY --run-id (\S+)`": r"Continue the run \1 from its page",
    r" \(--encoding in a command that has no study\)": "",
    r"with --weight to weight the rows, or give --unweighted \(`weight=False`\)": "as `weight`, or set `weight: false`",
    r"(?<=\()HTTP \d{3}: | \(HTTP \d{3}\)": "",
    r"\bover_budget\b": "not covered by the budget",
    r"\bprovider_error\b": "failed at the provider",
}


def is_known(value: Any) -> bool:
    return not pd.isna(value)


def _handle_missing(formatter: Callable[..., str]) -> Callable[..., str]:
    @wraps(formatter)
    def format_value(value: Any, *arguments: Any) -> str:
        return formatter(value, *arguments).replace("-", "−") if is_known(value) else MISSING_TEXT

    return format_value


@_handle_missing
def format_percent(share: float, digits: int = 1) -> str:
    """Only a `share` of exactly 0 or 1 is shown as 0% or 100%.

    >>> format_percent(0.256), format_percent(0.0), format_percent(0.0001), format_percent(0.9999)
    ('25.6%', '0%', '<0.1%', '>99.9%')
    """
    step = 10.0**-digits
    value = round(100 * share, 10)
    if value in (0, 100):
        return f"{abs(value):.0f}%"
    if 0 < value <= step / 2:
        return f"<{step:.{digits}f}%"
    if 100 - step / 2 <= value < 100:
        return f">{100 - step:.{digits}f}%"
    return f"{value:.{digits}f}%"


@_handle_missing
def format_points(difference: float) -> str:
    """Format a difference between two shares in percentage points."""
    rounded = round(100 * difference, 1)
    return f"{rounded:+.1f}" if rounded else "0.0"


@_handle_missing
def format_rank(rank: float, low: float, high: float) -> str:
    """Format a rank, with its interval unless that is a single rank."""
    return f"{rank:.0f}" if low == high else f"{rank:.0f} ({low:.0f} to {high:.0f})"


@_handle_missing
def format_decimal(value: float, digits: int = 3) -> str:
    return f"{value:z.{digits}f}"


@_handle_missing
def format_significant(value: float, digits: int = 3) -> str:
    # From 99.5, two digits would be written as 1e+02.
    return f"{value:,.0f}" if abs(value) >= 10**digits - 0.5 else f"{value:.{digits}g}"


@_handle_missing
def format_integer(value: float) -> str:
    return f"{value:,.0f}"


def format_capacity(value: float | None, low: float | None, high: float | None) -> str:
    """A value that is missing lies outside the tested range.

    >>> format_capacity(212.0, 99.7, None), format_capacity(None, 4096.0, None), format_capacity(None, None, None)
    ('212 (100 to hardest)', 'above 4,096', 'cannot tell')
    """
    if is_known(value):
        low_text = format_significant(low, 2) if is_known(low) else "easiest"
        high_text = format_significant(high, 2) if is_known(high) else "hardest"
        return f"{format_significant(value, 2)} ({low_text} to {high_text})"
    if is_known(low):
        return f"above {format_significant(low, 2)}"
    return f"below {format_significant(high, 2)}" if is_known(high) else "cannot tell"


def format_usd(cost: float | None) -> str:
    """
    >>> format_usd(None), format_usd(0.0), format_usd(0.00042), format_usd(1234.5)
    ('unknown', '$0', '$0.00042', '$1,234.50')
    """
    if cost is None or not is_known(cost):
        return "unknown"
    if cost == 0:
        return "$0"
    if cost < 1e-6:
        return "<$0.000001"
    return f"${cost:,.2f}" if cost >= 0.1 else f"${float(f'{cost:.2g}'):f}".rstrip("0")


@_handle_missing
def format_duration(seconds: float) -> str:
    if seconds < 0.01:
        return "<0.01 s"
    if seconds < 120:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_timestamp(timestamp: datetime | str | None) -> str:
    return f"{pd.to_datetime(timestamp, utc=True):%Y-%m-%d %H:%M} UTC" if is_known(timestamp) else MISSING_TEXT


def format_identifier(identifier: str | None) -> str:
    return identifier.replace("_", " ") if isinstance(identifier, str) else MISSING_TEXT


def format_arm(score: Any) -> str:
    return f"{score.model}, {score.asked_in}"


def format_axes(row: Any, axes: Iterable[str]) -> str:
    """Join the values that `row` has in the columns `axes`."""
    return " · ".join(value for axis in axes if is_known(value := getattr(row, axis)))


def format_error(message: str) -> str:
    """Reword `message` for a user who has only a browser.

    >>> format_error("m: 3 over_budget. Raise the budget, then run again with --run-id a. Only what is missing is "
    ...              "paid for.")
    'm: 3 not covered by the budget. Raise the budget.'
    """
    for pattern, replacement in _ERROR_REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    return message


def is_model_name_error(message: str | None) -> bool:
    """Whether `message` reports a model that its endpoint does not have. Continuing a run cannot change that name."""
    return "Check the model's name" in (message or "")


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
