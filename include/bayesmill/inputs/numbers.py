"""The number parser for table cells, targets and model replies. `NumberFormat` holds the differences between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesmill.errors import InputError
from bayesmill.inputs.labels import MISSING_VALUE_LABELS

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class NumberFormat:
    """A notation for decimal numbers with an optional exponent.

    >>> NumberFormat(decimal_separators=",", thousands_separators=".").parse_number("1.200,5")
    1200.5
    """

    #: The accepted leading signs, among "+", "-" and "−".
    signs: str = ""
    decimal_separators: str = "."
    thousands_separators: str = ""
    #: A regular expression. If set, a comma is also a decimal separator where this matches after the fraction.
    decimal_comma_lookahead: str | None = None
    #: Whether the fraction may be empty, as in "5.".
    allow_empty_fraction: bool = True
    #: Applies to the integer part and to the fraction separately.
    max_digits: int | None = None
    max_exponent_digits: int | None = None

    @property
    def pattern(self) -> str:
        """A regular expression for one number, without capturing groups. One match attempt takes linear time.

        It uses no possessive quantifier, because pandas passes it to RE2.
        """
        digits, separator = rf"\d{{1,{self.max_digits}}}" if self.max_digits else r"\d+", f"[{self.decimal_separators}]"
        integer = digits
        if self.thousands_separators:
            integer += rf"|[1-9]\d{{0,2}}(?:[{self.thousands_separators}]\d{{3}})+"
        fraction = f"{separator}(?:{digits})?" if self.allow_empty_fraction else separator + digits
        if self.decimal_comma_lookahead:
            fraction += f"|,{digits}(?={self.decimal_comma_lookahead})"
        sign = "[" + self.signs.replace("-", r"\-") + "]?" if self.signs else ""
        exponent_digits = rf"\d{{1,{self.max_exponent_digits}}}" if self.max_exponent_digits else r"\d+"
        return f"{sign}(?:(?:{integer})(?:{fraction})?|{separator}{digits})(?:[eE][-+]?{exponent_digits})?"

    def parse_number(self, text: str) -> float:
        """Convert `text`, which must have matched `pattern`."""
        for old, new in self._replacements:
            text = text.replace(old, new)
        return float(text)

    def parse_numbers(self, texts: pd.Index) -> np.ndarray:
        """Convert each of `texts`, with NaN where it does not match `pattern`."""
        is_number = texts.str.fullmatch(self.pattern)
        for old, new in self._replacements:
            texts = texts.str.replace(old, new)
        return np.asarray(texts.where(is_number, "nan").astype(float))

    @property
    def _replacements(self) -> list[tuple[str, str]]:
        """The substitutions, in order, that give the notation of `float`."""
        return [*((separator, "") for separator in self.thousands_separators), (",", "."), ("−", "-")]


_DECIMAL_POINT_FORMAT = NumberFormat(signs="+-", decimal_separators=".", thousands_separators=", '")
_DECIMAL_COMMA_FORMAT = NumberFormat(signs="+-", decimal_separators=",", thousands_separators=". '")


def parse_number_column(
    texts: pd.Index, format_location: Callable[[int], str], is_semicolon_separated: bool = False
) -> np.ndarray:
    """Parse a column whose cells share one decimal separator, with NaN for a missing value.

    If both separators fit, a cell with a comma is ambiguous. A point is ambiguous only in a semicolon-separated file,
    since that dialect uses decimal commas.
    """
    normalized = texts.str.normalize("NFKC").str.replace("−", "-").str.replace("’", "'")
    is_missing = np.asarray(normalized.str.casefold().isin(MISSING_VALUE_LABELS | {"."}))
    with_point = _DECIMAL_POINT_FORMAT.parse_numbers(normalized)
    with_comma = _DECIMAL_COMMA_FORMAT.parse_numbers(normalized)
    invalid_indices = [np.flatnonzero(~np.isfinite(numbers) & ~is_missing) for numbers in (with_point, with_comma)]
    if all(map(len, invalid_indices)):
        index = int(min(invalid_indices, key=len)[0])
        raise InputError(
            f"{format_location(index)}: {texts[index]!r} is not a number, or its decimal separator differs from the "
            "rest of the column."
        )
    if len(invalid_indices[0]):
        return with_comma
    if not len(invalid_indices[1]):
        for index in np.flatnonzero((with_point != with_comma) & ~is_missing).tolist():
            if is_semicolon_separated or "," in normalized[index]:
                raise InputError(
                    f"{format_location(index)}: {texts[index]!r} could be {with_point[index]:g} or "
                    f"{with_comma[index]:g}. Save the column without thousands separators, in a comma-separated file "
                    "with decimal points."
                )
    return with_point
