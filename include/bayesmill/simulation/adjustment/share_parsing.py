"""Parses target shares in any of the notations 0.2, 20%, 20 and 0,2."""

import re
from collections.abc import Mapping

from bayesmill.errors import InputError
from bayesmill.inputs.numbers import NumberFormat

_NUMBER_FORMAT = NumberFormat(signs="+", decimal_separators=".,")
_SHARE = re.compile(rf"(?P<number>{_NUMBER_FORMAT.pattern})\s*(?P<percent>%?)")
# Published shares are rounded to whole percentage points, so their sum may differ from 1 by this much.
_TOLERANCE_PER_STATE = 0.005
_MAX_TOLERANCE = 0.02


def get_rounding_tolerance(state_count: int) -> float:
    return min(_TOLERANCE_PER_STATE * state_count, _MAX_TOLERANCE) + 1e-9


def has_bare_percentage(text: str) -> bool:
    match = _SHARE.fullmatch(text.strip())
    return match is not None and not match["percent"] and _NUMBER_FORMAT.parse_number(match["number"]) >= 2


def parse_shares(texts: Mapping[str, str], subject: str, has_other_percentages: bool) -> dict[str, float]:
    """Return fractions by state. `has_other_percentages` is whether other targets are percentages with no % sign."""
    percentages: dict[str, float] = {}
    unitless: dict[str, float] = {}
    for state, text in texts.items():
        if not (match := _SHARE.fullmatch(text.strip())):
            raise InputError(f"{subject}: {text!r} is not a share for {state!r}. Write it as 0.2 or 20%.")
        (percentages if match["percent"] else unitless)[state] = _NUMBER_FORMAT.parse_number(match["number"])
    known_total = sum(percentages.values()) / 100
    tolerance = get_rounding_tolerance(len(texts))
    scale = _infer_scale(list(unitless.values()), known_total, tolerance, has_other_percentages or bool(percentages))
    if scale is None:
        listed = ", ".join(f"{state}: {texts[state]}" for state in unitless)
        raise InputError(
            f"{subject}: it is unclear whether {listed} is in shares or in percentages. "
            "Write every target as a share up to 1, or every one with a % sign."
        )
    return {state: percentages[state] / 100 if state in percentages else unitless[state] / scale for state in texts}


def _infer_scale(unitless: list[float], known_total: float, tolerance: float, has_percentages: bool) -> int | None:
    """Return the denominator of the `unitless` numbers, 1 or 100, or None if it is ambiguous."""
    positive = [number for number in unitless if number > 0]
    if not positive:
        return 1
    if max(positive) > 1:
        sums_to_one = abs(known_total + sum(positive) / 100 - 1) <= tolerance
        # A single 1.2 is as likely a typo as a percentage, and 0.2 together with 30 may be a fraction.
        return 100 if sums_to_one or (min(positive) >= 1 and (max(positive) >= 2 or has_percentages)) else None
    if not has_percentages:
        return 1
    consistent_scales = [scale for scale in (1, 100) if abs(known_total + sum(positive) / scale - 1) <= tolerance]
    if positive == [1] and not known_total:
        return None
    return min(consistent_scales, key=lambda scale: abs(known_total + sum(positive) / scale - 1), default=None)
