import os

import pytest

from support.programs import run_cli

BIF = "network n {}\nvariable city { type discrete [ 2 ] { León, 東京 }; }\nprobability ( city ) { table 0.3, 0.7; }\n"


@pytest.mark.parametrize("options", [[], ["--explain"]])
def test_a_label_that_the_output_cannot_encode_is_escaped(tmp_path, options):
    (tmp_path / "city.bif").write_text(BIF, encoding="utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    output = run_cli("query", "city.bif", "city", *options, cwd=tmp_path, env=environment).stdout
    assert "\\u6771\\u4eac" in output
    assert "0.7" in output
