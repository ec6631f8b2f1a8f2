import doctest
import re
import shlex
from importlib import import_module

import pytest
import typer.main

from bayesmill.cli import app
from support.examples import extract_code_blocks, run_python_examples
from support.programs import PROJECT

PAGES = {path: path.read_text(encoding="utf-8") for path in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]}
MODULES_WITH_DOCTESTS = [
    ".".join(path.relative_to(PROJECT / "include").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PROJECT.glob("include/bayesmill/**/*.py"))
    if b">>> " in path.read_bytes()
]


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in PAGES[page]], ids=lambda page: page.name)
def test_a_pages_python_examples_run(page, tmp_path):
    result = run_python_examples(PAGES[page], tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("module_name", MODULES_WITH_DOCTESTS)
def test_a_modules_docstring_examples_run(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(import_module(module_name), optionflags=doctest.ELLIPSIS)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_and_links_exist(page):
    commands = typer.main.get_command(app).commands
    script = "".join(extract_code_blocks(PAGES[page], "bash")).replace("\\\n", "")
    for line in re.findall(r"^bayesmill (.*)", script, re.MULTILINE):
        name, *words = (word.strip("[].") for word in shlex.split(line, comments=True))
        known = {option for parameter in commands[name].params for option in parameter.opts + parameter.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= known
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[page]):
        assert (page.parent / link).exists(), link
