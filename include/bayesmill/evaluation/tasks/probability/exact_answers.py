"""Computes each query's difficulty and exact answer, which a second backend cross-checks."""

import re
from collections.abc import Sequence
from typing import Any

import orjson

from bayesmill.errors import Error, ImpossibleEvidence, TooLarge
from bayesmill.evaluation.tasks.probability.queries import GraphRelations, ProbabilityQuery
from bayesmill.inference.explain import explain
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.model import Network

BACKEND_TOLERANCE = 1e-9
#: Approximates a BPE tokenizer: words, runs of up to three digits, punctuation and line breaks.
_TOKEN = re.compile(r"[^\W\d_]{1,8}|\d{1,3}|[^\w\s]{1,2}|_|\s{2,}|\n")


class BackendMismatchError(Error):
    """Two exact backends gave different answers, so neither can be the ground truth."""


def compute_probability(network: Network, query: ProbabilityQuery, backend: str) -> float:
    target = network.encode_evidence(query.target)
    posterior = compute_posterior(network, tuple(target), network.encode_evidence(query.given), backend)
    return float(posterior.probabilities[tuple(target.values())])


def solve_queries(network: Network, queries: Sequence[ProbabilityQuery], backend: str) -> list[dict[str, Any]]:
    """Return a row of `queries` for each query. Raise `BackendMismatchError` if the cross-check fails."""
    relations, check_backend = GraphRelations(network), "pgmpy" if backend == "pyagrum" else "pyagrum"
    rows = [_describe_query(network, relations, query) for query in queries]
    for row, query in zip(rows, queries, strict=True):
        truth, check_value = (compute_probability(network, query, name) for name in (backend, check_backend))
        if not abs(truth - check_value) <= BACKEND_TOLERANCE:
            raise BackendMismatchError(
                f"{backend} gives {truth!r} and {check_backend} gives {check_value!r} for {query} on {network.name}. "
                "The run stopped before any model was asked. Check the installed versions of both backends."
            )
        row["truth"] = truth
    return rows


def _describe_query(network: Network, relations: GraphRelations, query: ProbabilityQuery) -> dict[str, Any]:
    targets, observed = list(query.target), list(query.given)
    try:
        reference = explain(network, targets, query.given)
        prior = compute_probability(network, ProbabilityQuery(query.target, {}), "elimination")
    except (ImpossibleEvidence, TooLarge) as error:
        raise type(error)(f"Cannot ask {query} on {network.name}. {error}") from None
    return {
        "question": str(query),
        "target": orjson.dumps(query.target).decode(),
        "given": orjson.dumps(query.given).decode(),
        "targets": len(targets),
        "observations": len(observed),
        "kind": relations.classify_query(targets, observed),
        "distance": relations.measure_distance(targets, observed),
        "prior": prior,
        "induced_width": reference.induced_width,
        "multiplications": reference.multiplications,
        "reference_tokens": estimate_reference_tokens(reference.text),
    }


def estimate_reference_tokens(text: str) -> int:
    """Estimate the token count of `text`. A row omitted from a long table counts as much as the last row shown."""
    omitted_rows = re.findall(r"([^\n]*\n) *… and ([\d,]+) more rows", text) if "…" in text else []
    omitted_tokens = sum(len(_TOKEN.findall(row)) * int(count.replace(",", "")) for row, count in omitted_rows)
    return len(_TOKEN.findall(text)) + omitted_tokens
