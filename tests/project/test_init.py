import json
import subprocess
import sys

import jsonschema
import pytest
import yaml

from bayesmill import InputError
from bayesmill.steps.project import generate_spec_schema, init_project
from support.programs import PROJECT

EXAMPLES = [("suite", path) for path in sorted(PROJECT.glob("include/suites/*.yaml"))]
EXAMPLES += [("study", path) for path in sorted(PROJECT.glob("include/studies/*.yaml"))]


class AsEditorsRead(yaml.SafeLoader):
    """YAML 1.2, in which Yes and No are text."""

    def construct_flag(self, node):
        return {"true": True, "false": False}.get(node.value.lower(), node.value)


AsEditorsRead.add_constructor("tag:yaml.org,2002:bool", AsEditorsRead.construct_flag)


def test_init_writes_the_examples_and_never_overwrites(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    init_project(tmp_path)
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n.airflow/")
    assert (tmp_path / "airflow_settings.yaml").read_bytes() == (PROJECT / "airflow_settings.yaml").read_bytes()
    (edited := tmp_path / "include/suites/nightly.yaml").write_text("edited")
    with pytest.raises(InputError, match="already exists"):
        init_project(tmp_path)
    assert edited.read_text() == "edited"


@pytest.mark.parametrize("kind", ["suite", "study"])
def test_the_published_schemas_are_current(kind):
    published = (PROJECT / f"schemas/{kind}.json").read_text(encoding="utf-8")
    assert published == generate_spec_schema(kind), f"run: bayesmill schema {kind} > schemas/{kind}.json"


@pytest.mark.parametrize(("kind", "path"), EXAMPLES, ids=[f"{kind}-{path.stem}" for kind, path in EXAMPLES])
def test_editors_accept_each_example_and_flag_an_unknown_key(kind, path):
    schema, spec = json.loads(generate_spec_schema(kind)), yaml.load(path.read_text(encoding="utf-8"), AsEditorsRead)
    jsonschema.validate(json.loads(json.dumps(spec)), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**spec, "sede": 1}, schema)


def test_help_imports_nothing_heavy():
    traced = subprocess.run([sys.executable, "-X", "importtime", "-m", "bayesmill", "--help"], capture_output=True)
    imported = {line.rpartition("|")[2].strip() for line in traced.stderr.decode().splitlines()}
    assert "typer" in imported
    assert not imported & {"pgmpy", "pyagrum", "numba", "pandas", "torch", "airflow", "yaml"}


def test_an_exact_prediction_imports_no_numba():
    script = (
        "import sys, bayesmill, pandas; "
        "bayesmill.predict(bayesmill.load('asia'), pandas.DataFrame({'xray': ['yes']}), 'lung'); "
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
