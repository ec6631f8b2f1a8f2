"""Crosses the solved queries with a suite's modes, prompts, formats and replicates."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from bayesmill.errors import InputError
from bayesmill.evaluation.modes import Attempt, attempt_code, attempt_raw, attempt_tools
from bayesmill.evaluation.network_specs import DEFAULT_TASK
from bayesmill.evaluation.prompts import PromptTemplate
from bayesmill.evaluation.suite import Suite
from bayesmill.evaluation.tasks.base import Row, Task, load_task
from bayesmill.evaluation.tools import RunCode, ToolExecutor
from bayesmill.inputs.files import decode_utf8
from bayesmill.llm.messages import Ask, Request
from bayesmill.seeding import hash_value

INSTRUCTIONS_INPUT, JUDGE_INPUT = "instructions template", "judge template"
#: Templates by task name, then by mode and prompt name.
type SuitePrompts = Mapping[str, Mapping[tuple[str, str], PromptTemplate]]


def get_task_input_name(task_name: str, input_name: str) -> str:
    """Return the name of the run input that stores a task's version of a template."""
    return input_name if task_name == DEFAULT_TASK else f"{input_name} ({task_name})"


def get_prompt_input_name(task_name: str, prompt_name: str) -> str:
    return get_task_input_name(task_name, f"prompt {prompt_name}")


def compile_prompts(suite: Suite, read_input: Callable[[str], bytes]) -> SuitePrompts:
    return {name: _compile_task_prompts(load_task(name), suite, read_input) for name in suite.task_names}


def _compile_task_prompts(
    task: Task, suite: Suite, read_input: Callable[[str], bytes]
) -> dict[tuple[str, str], PromptTemplate]:
    instructions = read_input(get_task_input_name(task.name, INSTRUCTIONS_INPUT)).decode()
    sources = {style.name: read_input(get_prompt_input_name(task.name, style.name)) for style in suite.prompts}
    digit_count = suite.error_bounds.significant_digits
    prompts: dict[tuple[str, str], PromptTemplate] = {}
    for mode, style in product(suite.modes, suite.prompts):
        label = style.file.rpartition("/")[2] if style.file else style.name
        template = decode_utf8(sources[style.name], label)
        prompt = PromptTemplate(task, label, template, instructions, mode, suite.tools, suite.max_turns, digit_count)
        if {"raw", "code"} <= set(suite.modes) and not prompt.depends_on_mode:
            raise InputError(f"The prompt {label} is the same in raw and code mode. Add {{{{ instructions }}}} to it.")
        prompts[mode, style.name] = prompt
    return prompts


class NetworkRecord:
    """A row of `networks`, with lazy caches of the parsed network and of its text in each format."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.task = load_task(row.get("task", DEFAULT_TASK))
        self._text_by_format: dict[str, str] = {}

    @cached_property
    def network(self) -> Any:
        return self.task.deserialize_network(self.row["network_json"])

    @cached_property
    def content_hash(self) -> str:
        return self.task.hash_network(self.network)

    def compute_question_id(self, query_row: Row) -> str:
        """Hash the task, the network's content and the query, so that the ID is the same in every run."""
        query_identity = self.task.get_query_identity(self.task.parse_query_row(query_row))
        return hash_value([self.task.name, self.content_hash, query_identity])[:20]

    def render_text(self, network_format: str) -> str:
        if network_format not in self._text_by_format:
            self._text_by_format[network_format] = self.task.render_network(self.network, network_format)
        return self._text_by_format[network_format]


@dataclass(frozen=True, slots=True)
class EvaluationItem:
    """One question: a query in one mode, prompt, network format and replicate."""

    task: Task
    network_record: NetworkRecord
    query: Any
    query_row: Row
    mode: str
    prompt_style: str
    network_format: str
    replicate: int
    prompt: PromptTemplate

    def render_prompt(self) -> str:
        network_text = self.network_record.render_text(self.network_format)
        return self.prompt.render_prompt(network_text, self.network_format, self.task.render_query(self.query))

    async def run_attempt(
        self, suite: Suite, ask: Ask, run_code: RunCode, data: Mapping[str, Any] | None = None
    ) -> Attempt:
        """Ask the question in its mode. `data` is the `Request.data` that a baseline reads."""
        messages = [{"role": "user", "content": self.render_prompt()}]
        if system_prompt := self.task.get_system_prompt(self.query):
            messages.insert(0, {"role": "system", "content": system_prompt})
        request = Request(messages, self.replicate, data=data)
        if self.mode == "raw":
            return await attempt_raw(ask, request)
        if self.mode == "code":
            return await attempt_code(ask, request, run_code)
        executor = ToolExecutor(suite.tools, self.network_record.network, run_code, self.task.inference_tool)
        return await attempt_tools(ask, request, executor, suite.max_turns)

    def get_key_columns(self) -> dict[str, Any]:
        """Return the columns that `results` and `transcripts` share."""
        axes = {"mode": self.mode, "prompt_style": self.prompt_style, "network_format": self.network_format}
        return {**axes, "task": self.task.name, "query_id": self.query_row["query_id"], "replicate": self.replicate}


def iterate_items(suite: Suite, prompts: SuitePrompts, cases: Iterable[Row]) -> Iterator[EvaluationItem]:
    """Yield one model's items. Each case has a row of `networks` under `network`, and rows of `queries`."""
    for case in cases:
        record = NetworkRecord(case["network"])
        task = record.task
        variants = list(product(prompts[task.name].items(), suite.formats, range(suite.replicates)))
        for query_row in case["queries"]:
            query = task.parse_query_row(query_row)
            for ((mode, style), prompt), network_format, replicate in variants:
                yield EvaluationItem(task, record, query, query_row, mode, style, network_format, replicate, prompt)
