"""Finds the spec files that become DAGs."""

import hashlib
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from airflow.sdk import get_parsing_context

from bayesmill.airflow.run_ids import build_dag_id
from bayesmill.errors import Error

_SUFFIXES = (".yaml", ".yml")
_WRAP_WIDTH = 70


def iterate_spec_files(kind: str, spec_directory: Path) -> Iterator[tuple[str, Path]]:
    """Yield each spec's DAG ID and path. While a task runs, yield only those of its own DAG."""
    requested_dag_id = get_parsing_context().dag_id
    used_dag_ids = set()
    for path in sorted(spec_directory.glob("[!.]*")):
        if path.suffix.lower() in _SUFFIXES:
            dag_id = build_dag_id(kind, path.stem)
            if dag_id in used_dag_ids:
                dag_id += f"_{hashlib.sha256(bytes(path.relative_to(spec_directory))).hexdigest()[:6]}"
            used_dag_ids.add(dag_id)
            if requested_dag_id in (None, dag_id):
                yield dag_id, path


def build_dag_texts(purpose: str, docs: str, tag: str, spec_error: Error | None) -> dict[str, Any]:
    """Return a DAG's description, docs and tags. An invalid spec keeps its DAG, so that active runs can finish."""
    if spec_error is None:
        return {"description": purpose, "doc_md": docs, "tags": [tag]}
    warning = (
        f"## This DAG's spec is invalid\n\nNew runs fail until it is fixed.\n\n{format_code_block(str(spec_error))}\n\n"
    )
    return {"description": str(spec_error)[:1000], "doc_md": warning + docs, "tags": [tag, "broken spec"]}


def format_code_block(text: str) -> str:
    """Return Markdown that renders `text` literally. Airflow keeps line breaks only in a block with a language."""
    fence = "``" + max(["`", *re.findall("`+", text)], key=len)
    lines = (part for line in text.strip().splitlines() for part in textwrap.wrap(line, _WRAP_WIDTH) or [""])
    return "\n".join([f"{fence}text", *lines, fence])
