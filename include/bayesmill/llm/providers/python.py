"""A Python teacher: `function(question_name, profiles)` returns a row of probabilities for each profile."""

import threading
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesmill.errors import InputError
from bayesmill.llm.messages import Reply, Request
from bayesmill.llm.providers.batching import RequestBatcher
from bayesmill.llm.providers.teacher_modules import import_teacher, track_imports
from bayesmill.llm.spec import ModelSpec

# A study can have two providers for one teacher, which need not be thread-safe.
_TEACHER_LOCK = threading.Lock()


class PythonProvider:
    def __init__(self, model: ModelSpec) -> None:
        self._name = model.name
        self._function = _load_function(model)
        self._batcher = RequestBatcher(self._process_batch)

    async def complete(self, request: Request) -> Reply:
        if not request.data or "profile" not in request.data:
            raise InputError(f"{self._name} is a teacher for studies. It cannot answer a suite's questions.")
        return await self._batcher.submit_request(request)

    def _process_batch(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        # Grouped by question and attribute names, so that the teacher's DataFrame has no missing value.
        groups: dict[tuple[str, ...], dict[int, Any]] = defaultdict(dict)
        for index, request in enumerate(requests):
            data = request.data or {}
            groups[data["question"], *data["profile"]][index] = data["profile"]
        for (question, *_), profiles in groups.items():
            options = list(requests[next(iter(profiles))].choices or ())
            frame = pd.DataFrame(list(profiles.values()), index=range(len(profiles)))
            rows = self._call_teacher(question, options, frame)
            for index, row in zip(profiles, rows.tolist(), strict=True):
                yield index, Reply(probabilities=tuple(row), finish_reason="stop", served_by=self._name)

    def _call_teacher(self, question: str, options: list[str], profiles: pd.DataFrame) -> np.ndarray:
        prefix = f"{self._name}, asked {question!r},"
        try:
            with _TEACHER_LOCK, track_imports():
                result = self._function(question, profiles)
        except Exception as error:
            raise InputError(f"{prefix} raised {_describe_exception(error)}") from error
        # Columns named after the options are matched by name, because pandas may sort them, as in a pivot.
        if isinstance(result, pd.DataFrame) and Counter(result.columns) == Counter(options):
            result = result[options]
        try:
            rows = np.asarray(result, dtype=float)
        except TypeError, ValueError:
            rows = np.empty(0)
        if rows.ndim != 2 or len(rows) != len(profiles):
            raise InputError(
                f"{prefix} must return one row of probabilities for each of its {len(profiles)} profiles. It returned "
                f"a {type(result).__name__}{f' of shape {rows.shape}' if rows.size else ''}."
            )
        if (invalid_indices := np.flatnonzero(~(np.isfinite(rows) & (rows >= 0)).all(axis=1))).size:
            profile, row = profiles.iloc[invalid_indices[0]].to_dict(), rows[invalid_indices[0]].tolist()
            raise InputError(
                f"{prefix} returned {row} for {profile}. Negative or non-finite values are not probabilities."
            )
        return rows


def _load_function(model: ModelSpec) -> Callable[[str, pd.DataFrame], Any]:
    try:
        function = import_teacher(model)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load {model.name}: {_describe_exception(error)} The module must be installed, or in the "
            "spec's directory or the current directory."
        ) from error
    if not callable(function):
        raise InputError(f"{model.name} is not a function.")
    return function


def _describe_exception(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_in_library = frame.filename.startswith("<") or frame.name == "resolve_name"
    return f"{type(error).__name__}: {error}{'' if is_in_library else f' ({frame.filename}, line {frame.lineno})'}."
