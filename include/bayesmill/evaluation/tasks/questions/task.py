"""The `Task` that asks the questions of a file in their own words. Each file is scored as its own task."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any

import orjson

from bayesmill.errors import ImpossibleEvidence, InputError
from bayesmill.evaluation.extraction.answers import extract_reply_answer, extract_stdout_answer
from bayesmill.evaluation.extraction.statements import resolve_single_number
from bayesmill.evaluation.extraction.yes_no import extract_yes_no
from bayesmill.evaluation.network_specs import DEFAULT_TASK, GeneratedNetworks, NetworkEntry
from bayesmill.evaluation.suite import Suite
from bayesmill.evaluation.tasks.base import EvaluationCase, QueryIllustration, Row, Task, load_task
from bayesmill.evaluation.tasks.probability.exact_answers import compute_probability
from bayesmill.evaluation.tasks.probability.queries import ProbabilityQuery
from bayesmill.evaluation.tasks.questions.files import freeze_question_file
from bayesmill.evaluation.tolerance import Tolerance, grade_number
from bayesmill.llm.reasoning_tags import split_reasoning
from bayesmill.network.intervention import apply_intervention
from bayesmill.network.model import Network
from bayesmill.network.recipe import NetworkPlan
from bayesmill.seeding import hash_value

_NO_NETWORK_JSON = "null"
#: A published answer is taken to be rounded to its last digit, but to no fewer decimal places than this.
_MIN_PUBLISHED_DECIMALS = 2
#: Covers an answer that was computed in single precision.
_PUBLISHED_RELATIVE_ERROR = 1e-6


@dataclass(frozen=True)
class TextQuestion:
    source_id: str
    text: str
    system_prompt: str | None
    #: A number, "yes" or "no".
    published_answer: float | str | None
    #: The `target`, `given` and `do` that give the exact answer, if the question has a network.
    formal_query: Mapping[str, Any] | None

    def build_formal_problem(self) -> tuple[Task, Any]:
        """Return the task and the query that `formal_query` stands for."""
        assert self.formal_query is not None
        task = load_task("intervention" if self.formal_query["do"] else DEFAULT_TASK)
        return task, task.deserialize_query(self.formal_query)


class QuestionFileTask(Task[Network | None, TextQuestion, float | str]):
    """The floor baseline is that of the question's formal query, or else it answers 0.5 or yes."""

    answer_name = "answer"
    shows_network = False

    def validate_entry(self, entry: NetworkEntry, suite: Suite) -> None:
        super().validate_entry(entry, suite)
        if not entry.questions:
            raise InputError("The task questions reads a file. Write the entry as `questions: FILE`, with no `task`.")
        if (entry_count := sum(other.task_name == entry.task_name for other in suite.networks)) > 1:
            raise InputError(
                f"{entry_count} entries have a file named {PurePosixPath(entry.questions).name}, so they would share "
                f"the task {entry.task_name} and one score. Give each file its own name."
            )
        if len(suite.formats) > 1:
            raise InputError("`questions` have their own text, so each format would repeat it. List one in `formats`.")

    def read_entry_file(self, address: str, read_file: Callable[[str], bytes]) -> bytes:
        return freeze_question_file(address, read_file)

    def count_queries(self, entry: NetworkEntry, file_data: bytes | None) -> int:
        return len(orjson.loads(file_data or b"")["questions"])

    def generate_cases(
        self, plan: NetworkPlan, spec: GeneratedNetworks, suite: Suite, seed: int
    ) -> list[EvaluationCase[Network | None, TextQuestion]]:
        return []

    def load_cases(
        self, entry: NetworkEntry, file_data: bytes | None, suite: Suite
    ) -> Iterator[EvaluationCase[Network | None, TextQuestion]]:
        contents = orjson.loads(file_data or b"")
        questions_by_group = defaultdict(list)
        for record in contents["questions"]:
            cluster = hash_value(record["cluster"] or record["network"] or record["text"])[:12]
            question = TextQuestion(
                record["id"], record["text"], entry.system_prompt, record["answer"], record["query"]
            )
            questions_by_group[cluster, record["network"]].append(question)
        for (cluster, network_key), questions in questions_by_group.items():
            network = self.deserialize_network(contents["networks"].get(network_key, _NO_NETWORK_JSON))
            yield EvaluationCase(network.name if network else questions[0].source_id, network, questions, cluster)

    def serialize_network(self, network: Network | None, network_id: str) -> str:
        return load_task(DEFAULT_TASK).serialize_network(network, network_id) if network else _NO_NETWORK_JSON

    def deserialize_network(self, network_json: str) -> Network | None:
        return None if network_json == _NO_NETWORK_JSON else load_task(DEFAULT_TASK).deserialize_network(network_json)

    def hash_network(self, network: Network | None) -> str:
        return load_task(DEFAULT_TASK).hash_network(network) if network else ""

    def describe_network(self, network: Network | None) -> dict[str, Any]:
        return load_task(DEFAULT_TASK).describe_network(network) if network else {}

    def render_network(self, network: Network | None, network_format: str) -> str:
        return ""

    def serialize_query(self, query: TextQuestion) -> dict[str, Any]:
        return asdict(query)

    def deserialize_query(self, fields: Mapping[str, Any]) -> TextQuestion:
        return TextQuestion(**fields)

    def get_query_identity(self, query: TextQuestion) -> dict[str, Any]:
        return asdict(query) | {"source_id": None, "text": " ".join(query.text.split())}

    def solve_queries(
        self, network: Network | None, queries: Sequence[TextQuestion], backend: str
    ) -> list[dict[str, Any]]:
        return [
            _solve_question(network, question, backend) | {"question": question.text, "source_id": question.source_id}
            for question in queries
        ]

    def render_query(self, query: TextQuestion) -> dict[str, Any]:
        return {"question": query.text}

    def get_system_prompt(self, query: TextQuestion) -> str | None:
        return query.system_prompt

    def extract_reply_answer(self, reply: str | None, query: TextQuestion) -> float | str | None:
        if isinstance(query.published_answer, str):
            return extract_yes_no(split_reasoning(reply)[1])
        return extract_reply_answer(reply, _get_expression(query), resolve_single_number)

    def extract_stdout_answer(self, stdout: str, query: TextQuestion) -> float | str | None:
        if isinstance(query.published_answer, str):
            return extract_yes_no(stdout)
        return extract_stdout_answer(stdout, _get_expression(query), resolve_single_number)

    def grade_answer(
        self, answer: float | str | None, network: Network | None, query_row: Row, tolerance: Tolerance
    ) -> dict[str, Any]:
        if isinstance(answer, str) or "truth_text" in query_row:
            is_correct = answer == query_row["truth_text"]
            return {"answer_text": answer, "correct": is_correct, "correct_strict": is_correct}
        return grade_number(answer, query_row["truth"], tolerance)

    def describe_grading(self, tolerance: Tolerance) -> str:
        return f"A number is correct within {tolerance} of the exact answer, or of the published one without a network."

    def write_baseline_reply(self, network: Network | None, query: TextQuestion, is_exact: bool) -> str:
        if _is_solvable(network, query):
            task, formal_query = query.build_formal_problem()
            return task.write_baseline_reply(network, formal_query, is_exact)
        return f"Final Answer: {_get_constant_answer(query, is_exact)}"

    def write_baseline_script(self, network: Network | None, query: TextQuestion, is_exact: bool) -> str:
        if _is_solvable(network, query):
            task, formal_query = query.build_formal_problem()
            return task.write_baseline_script(network, formal_query, is_exact)
        return f"print({_get_constant_answer(query, is_exact)!r})"

    def explain_query(self, network: Network | None, query: TextQuestion) -> str | None:
        if not _is_solvable(network, query):
            return None
        task, formal_query = query.build_formal_problem()
        return task.explain_query(network, formal_query)

    def illustrate_query(self, network: Network | None, query: TextQuestion) -> QueryIllustration:
        if not _is_solvable(network, query):
            return QueryIllustration()
        task, formal_query = query.build_formal_problem()
        return task.illustrate_query(network, formal_query)


def _solve_question(network: Network | None, question: TextQuestion, backend: str) -> dict[str, Any]:
    published = question.published_answer
    if isinstance(published, str):
        return {"truth_text": published}
    row: dict[str, Any] = {"truth": published, "published_answer": published}
    if _is_solvable(network, question):
        task, formal_query = question.build_formal_problem()
        row |= task.solve_queries(network, [formal_query], backend)[0]
        if published is not None:
            row["published_answer_disagrees"] = not _is_rounding_of(published, row["truth"])
    elif network and published is not None:
        # The evidence is impossible. A benchmark may mark that with a number that is no probability, such as -1.
        row["published_answer_disagrees"] = 0 <= published <= 1
    return row


def _is_solvable(network: Network | None, question: TextQuestion) -> bool:
    """Whether the question has a network in which its evidence is possible. Raise if it has no answer at all."""
    if network is None or question.formal_query is None:
        return False
    try:
        given, do = question.formal_query["given"], question.formal_query["do"]
        intervened = apply_intervention(network, do)
        compute_probability(intervened, ProbabilityQuery(question.formal_query["target"], given), "elimination")
    except ImpossibleEvidence as error:
        if question.published_answer is None:
            raise ImpossibleEvidence(f"The question {question.source_id} has no answer. {error}") from None
        return False
    return True


def _is_rounding_of(published: float, exact: float) -> bool:
    decimal_count = max(-int(Decimal(repr(published)).as_tuple().exponent), _MIN_PUBLISHED_DECIMALS)
    return abs(published - exact) <= 0.5 * 10**-decimal_count + _PUBLISHED_RELATIVE_ERROR * exact


def _get_expression(question: TextQuestion) -> ProbabilityQuery:
    """Return the expression that a reply may equate with its answer."""
    return question.build_formal_problem()[1] if question.formal_query else ProbabilityQuery({}, {})


def _get_constant_answer(question: TextQuestion, is_exact: bool) -> float | str | None:
    if is_exact:
        return question.published_answer
    return "yes" if isinstance(question.published_answer, str) else 0.5
