"""Writes a new Airflow project with the examples, and the JSON Schemas of its spec files."""

import json
import shutil
from pathlib import Path

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from bayesmill.distillation.study import Study
from bayesmill.errors import InputError
from bayesmill.evaluation.suite import Suite

_PROJECT_PATHS = ("dags", "plugins", "include/suites", "include/studies", "airflow_settings.yaml")
_GITIGNORE_ENTRIES = ".airflow/\n.venv/\n.env\n__pycache__/\n/store/\n"
_SPEC_MODELS: dict[str, type[BaseModel]] = {"suite": Suite, "study": Study}


class _EditorSchemaGenerator(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        # A YAML editor parses the labels 1 and true as a number and a boolean. Bayesmill reads them as strings.
        return {**super().str_schema(schema), "type": ["string", "number", "boolean"]}


def generate_spec_schema(kind: str) -> str:
    schema = _SPEC_MODELS[kind].model_json_schema(schema_generator=_EditorSchemaGenerator)
    return json.dumps({"$schema": _EditorSchemaGenerator.schema_dialect, **schema}, indent=2, ensure_ascii=False) + "\n"


def init_project(directory: Path) -> None:
    """Create the project in `directory`. If any of its paths exists, raise `InputError` before writing."""
    package = Path(__file__).parents[1]
    # A wheel has a copy of the examples in `_project`. An editable install uses those in the repository.
    source = package / "_project" if (package / "_project").is_dir() else package.parents[1]
    for path in (*_PROJECT_PATHS, "schemas"):
        if (directory / path).exists():
            raise InputError(f"{directory / path} already exists. Move it, or use another directory.")
    (directory / "schemas").mkdir(parents=True)
    for kind in _SPEC_MODELS:
        (directory / f"schemas/{kind}.json").write_text(generate_spec_schema(kind), encoding="utf-8")
    for path in _PROJECT_PATHS:
        for file in (source / path, *(source / path).rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                destination = directory / file.relative_to(source)
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, destination)
    with (directory / ".gitignore").open("a", encoding="utf-8") as gitignore:
        gitignore.write(f"\n{_GITIGNORE_ENTRIES}" if gitignore.tell() else _GITIGNORE_ENTRIES)
