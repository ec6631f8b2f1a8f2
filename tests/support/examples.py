"""Runs the code blocks of a Markdown page."""

import re
import shutil
import subprocess
import sys

from support.programs import PROJECT


def extract_code_blocks(markdown, language):
    return re.findall(rf"^```{language}\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL)


def run_python_examples(markdown, directory):
    """Runs the Python blocks as one script, beside a copy of the example suites and studies."""
    for examples in ("include/suites", "include/studies"):
        shutil.copytree(PROJECT / examples, directory / examples)
    (directory / "examples.py").write_text("\n".join(extract_code_blocks(markdown, "python")), encoding="utf-8")
    return subprocess.run([sys.executable, "examples.py"], cwd=directory, capture_output=True, text=True)
