"""Inputs past the stated limits are refused by a process that has too little memory to load them."""

import gzip
import os
import resource
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.programs import run_cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
MEMORY_CAP = 3 * 2**29


def write_oversized_file(path):
    with path.open("wb") as file:
        file.truncate(8 * 2**30)


def write_gzipped_whitespace(path):
    path.write_bytes(gzip.compress(b" " * 2**24) * 256)


def write_oversized_table(path):
    parents = [f"p{i}" for i in range(40)]
    lines = ["network n {}", *(f"variable {name} {{ type discrete [2] {{ y, n }}; }}" for name in (*parents, "a"))]
    lines += [f"probability ({name}) {{ table 0.5, 0.5; }}" for name in parents]
    path.write_text("\n".join([*lines, f"probability (a | {', '.join(parents)}) {{ default 0.5, 0.5; }}"]))


def write_nested_aliases(path):
    path.write_text("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)))


def write_too_many_cells(path):
    pq.write_table(pa.table({f"c{i}": pa.nulls(10**6, pa.int8()) for i in range(260)}), path)


@pytest.mark.parametrize(
    ("command", "name", "write"),
    [
        ("evaluate {}", "suite.yaml", write_oversized_file),
        ("distill {}", "study.yaml", write_nested_aliases),
        ("calibrate asia {} --out out.json", "targets.yaml", write_oversized_file),
        ("predict asia {} lung --out out.csv", "profiles.csv", write_oversized_file),
        ("backtest asia {}", "survey.parquet", write_too_many_cells),
        ("simulate asia --context {} --out out.csv", "people.csv", write_oversized_file),
        ("query {} a", "network.bif", write_oversized_file),
        ("query {} a", "network.bif.gz", write_gzipped_whitespace),
        ("query {} a", "network.bif", write_oversized_table),
    ],
)
def test_an_input_past_its_limit_is_refused_under_a_memory_cap(tmp_path, command, name, write):
    write(tmp_path / name)
    refused = run_cli(
        *command.format(name).split(),
        cwd=tmp_path,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
    )
    (tmp_path / name).unlink()
    assert refused.returncode == 1
    assert refused.stderr.startswith("Error: ")
    assert name in refused.stderr
    assert "limit" in refused.stderr
