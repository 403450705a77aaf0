"""A frozen network's outputs on disk, which every process and run of that network shares."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import safetensors.torch
from torch import Tensor

from naaf_spec.errors import NaafError

CACHE_VARIABLE = "NAAF_CACHE"
"""The environment variable that names the directory. Without it, nothing is stored."""
LOCK_TIMEOUT_SECONDS = 600


def get_cache_path(network_name: str) -> Path | None:
    """Return the database of the network `network_name`, or None if no directory is set."""
    directory = os.environ.get(CACHE_VARIABLE)
    return Path(directory).expanduser() / f"{network_name}.sqlite" if directory else None


def read_cached_outputs[Key](path: Path, keys: Iterable[Key]) -> dict[Key, Tensor]:
    """Return the outputs of those `keys` that the database `path` has. Keys compare as `str`."""
    with _connect(path) as database:
        return {
            key: safetensors.torch.load(content)["output"]
            for key in keys
            for (content,) in database.execute(
                "SELECT value FROM outputs WHERE key = ?", [str(key)]
            )
        }


def write_cached_outputs[Key](path: Path, outputs: Mapping[Key, Tensor]) -> None:
    """Add `outputs` to the database `path`, in one transaction."""
    rows = [
        (str(key), safetensors.torch.save({"output": output.contiguous()}))
        for key, output in outputs.items()
    ]
    with _connect(path) as database:
        database.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?)", rows)


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS outputs(key TEXT PRIMARY KEY, value BLOB)")
            yield database
    except (OSError, sqlite3.Error, safetensors.SafetensorError) as error:
        raise NaafError(
            f"Cannot use the cache {path}: {error}. Delete that file, which is then rebuilt, "
            f"or set {CACHE_VARIABLE} to another directory."
        ) from None
