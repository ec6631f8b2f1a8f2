"""Extracts the target's probability from a distribution printed by pgmpy or pyAgrum, as a dict, or in Markdown."""

import re

from bayesmill.evaluation.extraction.statements import NUMBER_PATTERN
from bayesmill.evaluation.tasks.probability.queries import ProbabilityQuery

#: The maximum distance from 1 of the sum of a distribution's rounded entries.
_SUM_TOLERANCE = 0.011
_DISTRIBUTION_ENTRY = re.compile(
    rf"(?P<label>\S.{{0,200}}?)[:|= ] *+(?P<number>{NUMBER_PATTERN}) *+(?P<percent>%?) *+(?:,|\|? *+$)"
)
#: pyAgrum puts one variable's states side by side. Any other variables are columns to the left of a double bar.
_PYAGRUM_TABLE = re.compile(
    r"^(?: *+║)?(?P<name>[^│║\n]++)│\n(?P<header>.*│)\n[─│║]++\n(?P<rows>(?:.*│(?:\n|\Z))++)", re.MULTILINE
)
_ARRAY = re.compile(r"\[[-+\d.e,\s\[\]]*\]")


def normalize_stdout(stdout: str, query: ProbabilityQuery) -> str:
    """Rewrite pyAgrum's tables with one row per cell, and drop the `None` that `print(main())` appends."""
    stdout = _PYAGRUM_TABLE.sub(lambda table: _transpose_pyagrum_table(table, query), stdout)
    # The order of an unlabelled array is unknown, so none of its entries identifies the target.
    stdout = _ARRAY.sub(lambda array: "nan" if len(re.findall(NUMBER_PATTERN, array[0])) > 1 else array[0], stdout)
    return stdout.rstrip().removesuffix("\nNone")


def _transpose_pyagrum_table(table: re.Match[str], query: ProbabilityQuery) -> str:
    target_labels = [*query.target, *query.target.values()]

    def restore_label(cell: str) -> str:
        """pyAgrum truncates or pads a label to the width of its column."""
        completions = [label for label in target_labels if label.startswith(cell)]
        return completions[0] if completions and cell not in target_labels else cell.strip()

    def split_cells(line: str) -> tuple[list[str], list[str]]:
        left, _, right = line.rpartition("║")
        return left.split("│") if left else [], right.split("│")[:-1]

    names, states = split_cells(table["header"])
    lines = []
    for row_states, numbers in map(split_cells, table["rows"].splitlines()):
        row_label = "".join(
            f"{restore_label(name)}({restore_label(state)}) " for name, state in zip(names, row_states, strict=False)
        )
        for state, number in zip(states, numbers, strict=False):
            lines.append(f"| {row_label}{table['name'].strip()}({restore_label(state)}) | {number} |\n")
    return "".join(lines)


def has_leading_table(lines: list[str]) -> bool:
    """Whether `lines` starts with table rows, whose numbers are meaningless without their labels."""
    return len(lines) > 1 and all(line.rstrip().endswith("|") for line in lines[:2])


def find_target_probability(lines: list[str], query: ProbabilityQuery) -> str | None:
    """Return the target's number if `lines` starts with labelled entries that sum to 1, and exactly one matches."""
    total, entries = 0.0, []
    for line in lines:
        line_entries = list(_DISTRIBUTION_ENTRY.finditer(line))
        line_total = sum(float(entry["number"]) / (100 if entry["percent"] else 1) for entry in line_entries)
        if not line_entries or total + line_total > 1 + _SUM_TOLERANCE:
            break
        total += line_total
        entries += line_entries
    if total < 1 - _SUM_TOLERANCE or len(entries) < 2:
        return None
    common_words = set.intersection(*(set(re.findall(r"\w+", entry["label"])) for entry in entries))
    target_numbers = [
        entry["number"] + entry["percent"] for entry in entries if _is_target(entry["label"], query, common_words)
    ]
    return target_numbers[0] if len(target_numbers) == 1 else None


def _is_target(label: str, query: ProbabilityQuery, common_words: set[str]) -> bool:
    """`common_words` occur in every label. With several targets, each state must follow its variable's name."""
    name_quantifier = "?" if len(query.target) == 1 else ""
    for name, state in query.target.items():
        event = rf"(?<!\w)(?:{re.escape(name)}\W{{1,5}}){name_quantifier}{re.escape(state)}(?!\w)"
        label, match_count = re.subn(event, "", label, count=1)
        if not match_count:
            return False
    return set(re.findall(r"\w+", label)) <= common_words
