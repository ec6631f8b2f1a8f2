"""Matches labels that differ in case, whitespace, punctuation or number notation."""

import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

#: What statistics packages write for a missing value, after `normalize_label`.
MISSING_VALUE_LABELS = frozenset({"", "na", "n/a", "nan", "#n/a", "null", "<na>"})
_ASCII_PUNCTUATION = str.maketrans("‘’“”‐‑–—−", "''\"\"-----")


def normalize_label(label: str) -> str:
    """Normalize case, whitespace, dashes and quotes, and strip a leading apostrophe and a trailing period."""
    normalized = unicodedata.normalize("NFKC", label).translate(_ASCII_PUNCTUATION).casefold()
    return " ".join(normalized.split()).removeprefix("'").removesuffix(".")


def _normalize_numeric_label(label: str) -> Decimal | str:
    # Exact, since long numeric codes would collide as floats.
    with suppress(InvalidOperation):
        if (number := Decimal(label)).is_finite():
            return number
    return normalize_label(label)


def build_label_matcher(known_labels: Sequence[str]) -> Callable[[str], int | None]:
    """Return a function from a label to its index in `known_labels`, or to None if no match or several exist.

    It compares the exact text, then the normalized text, then the numeric value.
    """
    normalizers: tuple[Callable[[str], object], ...] = (str, normalize_label, _normalize_numeric_label)
    lookups: list[dict[object, int | None]] = [{} for _ in normalizers]
    for normalize, lookup in zip(normalizers, lookups, strict=True):
        for index, key in enumerate(map(normalize, known_labels)):
            lookup[key] = None if key in lookup else index

    def match_label(label: str) -> int | None:
        for normalize, lookup in zip(normalizers, lookups, strict=True):
            if (key := normalize(label)) in lookup:
                return lookup[key]
        return None

    return match_label
