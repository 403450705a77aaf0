"""The cache of a frozen network's outputs."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
import torch

from naaf_spec.errors import NaafError
from naaf_spec.runtime.cache import get_cache_path, read_cached_outputs, write_cached_outputs

HOLD_WRITE_LOCK = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.execute("BEGIN EXCLUSIVE")
database.execute("INSERT INTO outputs SELECT 'child', value FROM outputs")
print(flush=True)
sys.stdin.read()
database.execute("COMMIT")
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache/network.sqlite"


def read_as_lists(path, keys):
    return {key: output.tolist() for key, output in read_cached_outputs(path, keys).items()}


def test_the_variable_selects_the_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("NAAF_CACHE", "")
    assert get_cache_path("network") is None
    monkeypatch.setenv("NAAF_CACHE", str(tmp_path))
    assert get_cache_path("network") == tmp_path / "network.sqlite"


def test_hits_are_exact_and_misses_are_omitted(path):
    assert read_cached_outputs(path, [(1, 23)]) == {}
    matrix = torch.rand(3, 4)
    write_cached_outputs(path, {(1, 23): matrix, "it's; --": matrix.T})

    actual = read_as_lists(path, [(1, 23), (12, 3), "it's; --"])

    assert actual == {(1, 23): matrix.tolist(), "it's; --": matrix.T.tolist()}


def test_the_first_output_of_a_key_stays(path):
    write_cached_outputs(path, {"a": torch.zeros(1)})
    write_cached_outputs(path, {"a": torch.ones(1), "b": torch.ones(1)})
    assert read_as_lists(path, "ab") == {"a": [0], "b": [1]}


@pytest.mark.parametrize("damage", ["truncated", "not a database", "truncated value"])
def test_a_damaged_file_is_named_and_kept(path, damage):
    write_cached_outputs(path, {"a": torch.zeros(10_000)})
    if damage == "truncated value":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE outputs SET value = substr(value, 1, 100)")
    else:
        path.write_bytes(path.read_bytes()[:20_000] if damage == "truncated" else b"text" * 100)
    content = path.read_bytes()

    with pytest.raises(NaafError, match=r"network\.sqlite: .* Delete that file"):
        read_cached_outputs(path, ["a"])
    assert path.read_bytes() == content


def test_a_directory_that_cannot_be_created_names_the_variable(path):
    path.parent.touch()
    with pytest.raises(NaafError, match="NAAF_CACHE"):
        write_cached_outputs(path, {"a": torch.zeros(1)})


def test_a_writer_waits_for_another_process(path):
    write_cached_outputs(path, {"a": torch.zeros(1)})
    command = [sys.executable, "-c", HOLD_WRITE_LOCK, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        threading.Timer(0.2, child.stdin.close).start()
        write_cached_outputs(path, {"child": torch.ones(1), "parent": torch.ones(1)})

    assert read_as_lists(path, ["child", "parent"]) == {"child": [0], "parent": [1]}
