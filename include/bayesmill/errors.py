"""The exception types that bayesmill raises."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 12


class Error(Exception):
    """Base class of bayesmill's exceptions. The message names the cause and the fix.

    Examples
    --------
    >>> import bayesmill
    >>> issubclass(bayesmill.InputError, bayesmill.Error)
    True
    """

    #: Whether the same operation may succeed later with unchanged inputs. Airflow retries only these errors.
    retryable = False
    #: Whether the remedy is to resume the run. Each interface adds how to do that.
    is_resumable = False


class InputError(Error):
    """A file, spec or argument is invalid.

    Examples
    --------
    >>> import bayesmill
    >>> bayesmill.query(bayesmill.load("asia"), "lung", {"smoke": "yse"})
    Traceback (most recent call last):
    bayesmill.errors.InputError: Unknown state of smoke 'yse'. Did you mean 'yes'? Choose from: yes, no.
    """


class ImpossibleEvidence(Error):
    """The evidence has probability 0 under the network.

    Examples
    --------
    >>> import bayesmill
    >>> bayesmill.query(bayesmill.load("asia"), "smoke", {"lung": "yes", "either": "no"})  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    bayesmill.errors.ImpossibleEvidence: ...
    """


class TooLarge(Error):
    """An input or a computation exceeds a documented limit. Raised before the memory or time is spent."""


class MissingExtra(Error):
    """An optional dependency group is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        make_target = {"local": "local-models", "airflow": "up"}[extra]
        super().__init__(
            f"{feature} needs the '{extra}' extra. In a bayesmill checkout, run `make {make_target}`, or in your own "
            f"environment `pip install '.[{extra}]'` (for a wheel or git URL, install it as 'bayesmill[{extra}]')."
        )


def format_unknown_name_message(kind: str, name: object, known_names: Iterable[str]) -> str:
    """Return an error message that suggests the closest of `known_names` and lists them.

    >>> format_unknown_name_message("state", "Yse", ["yes", "no"])
    "Unknown state 'Yse'. Did you mean 'yes'? Choose from: yes, no."
    """
    choices = list(known_names)
    by_casefolded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(str(name).strip().casefold(), by_casefolded, n=1)
    message = f"Unknown {kind} {name!r}."
    if nearest:
        message += f" Did you mean {by_casefolded[nearest[0]]!r}?"
    if choices:
        suffix = f" and {len(choices) - _MAX_LISTED_CHOICES} more" if len(choices) > _MAX_LISTED_CHOICES else ""
        message += f" Choose from: {', '.join(choices[:_MAX_LISTED_CHOICES])}{suffix}."
    return message
