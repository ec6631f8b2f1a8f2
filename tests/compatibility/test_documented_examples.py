from pathlib import Path

import pytest

from support.examples import run_python_examples

_, *SECTIONS = (Path(__file__).parent / "format_1/examples.md").read_text(encoding="utf-8").split("\n## ")


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.split()[0])
def test_the_examples_of_release_0_1_0_run_unchanged(section, tmp_path):
    result = run_python_examples(section, tmp_path)
    assert result.returncode == 0, result.stderr
