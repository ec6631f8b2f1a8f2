"""Detects a table's weight column, for both a study's context and a backtest."""

import numpy as np

from bayesmill.errors import InputError
from bayesmill.inputs.labels import normalize_label
from bayesmill.inputs.tables import UserTable
from bayesmill.progress import logger

_WEIGHT_NAMES = ("weight", "weights", "wt")
#: The plausible range of median body weight, in kilograms or pounds.
_MIN_BODY_WEIGHT, _MAX_BODY_WEIGHT = 2.5, 400


def find_weight_column(table: UserTable, hint: str) -> str | None:
    """Return the unselected column named `weight`, `weights` or `wt`. Raise `InputError` if it may be a measurement.

    `hint` tells the user how to specify the column, and how to disable weighting.
    """
    names = [str(name) for name in table.other_columns.columns if normalize_label(str(name)) in _WEIGHT_NAMES]
    if not names:
        return None
    if len(names) > 1:
        raise InputError(f"{table.source_name}: each of the columns {', '.join(names)} could hold the weights. {hint}")
    try:
        numbers = table.select_column(names[0]).parse_numbers(names[0])
    except InputError as error:
        raise InputError(f"{error} {hint}") from None
    if not len(numbers := numbers[~np.isnan(numbers)]):
        raise InputError(f"{table.source_name}: the column {names[0]} is empty, so it cannot weight the rows. {hint}")
    if _is_plausible_measurement(numbers):
        raise InputError(
            f"{table.source_name}: the column {names[0]} ({numbers.min():g} to {numbers.max():g}) could hold the "
            f"weights of the rows, or an attribute such as body weight. {hint}"
        )
    logger.info("%s: rows are weighted by the column %s.", table.source_name, names[0])
    return names[0]


def _is_plausible_measurement(numbers: np.ndarray) -> bool:
    if numbers.min() == numbers.max():
        return False
    lower, median, upper = np.quantile(numbers, [0.25, 0.5, 0.75])
    if median < _MIN_BODY_WEIGHT:
        # Survey weights are scaled to a mean near 1. Small integers may be the codes of weight classes.
        return bool((numbers % 1 == 0).all())
    # Body weights in grams are large too, but vary less than population counts.
    return bool(median <= _MAX_BODY_WEIGHT or upper < 2 * lower)
