"""The index directory, whose format docs/search.md describes.

Rows and journal lines are only appended. `index.json` is replaced atomically, and states how much
of each file is committed. A kill therefore loses only uncommitted data, and readers need no lock.
"""

import json
import math
import os
import secrets
import shutil
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pydantic
import torch
from torch import Tensor

from naaf_spec.errors import NaafError, format_validation_error
from naaf_spec.runtime import files
from naaf_spec.runtime.outputs import OutputKind

FORMAT = 1
MANIFEST_FILE, JOURNAL_FILE, CAPTIONS_FILE = "index.json", "photos.jsonl", "captions.json"
REBUILD_HINT = "Rebuild the index with `naaf index --replace-stale`."
QUERY_CHECKSUM_BYTES = 1 << 26
"""The size up to which opening an index for queries verifies the checksum of a column."""
RUN_GLOB, ROWS_GLOB = (f"{kind}-{'[0-9a-f]' * 16}" for kind in ("run", "rows"))
INDEX_KIND = OutputKind("an index", (RUN_GLOB, ROWS_GLOB))

type ColumnName = Literal["values", "lengths", "boxes", "pooled", "hubness", "gram", "codes"]
type Columns = dict[str, Tensor]
"""Arrays with one row per photo."""
type Texts = list[tuple[str, str | None]]
"""Captions, each with the name of the photo that it describes, or None."""


class Entry(NamedTuple):
    """One indexed photo."""

    row: int
    digest: str
    """The digest of what was encoded: the photo's file, or its precomputed features."""
    stat_signature: str | None
    """The size and timestamps of the photo's file, or None if it has no file."""


class Column(pydantic.BaseModel):
    """The data type of a column, and the shape of one row."""

    dtype: Literal["float16", "float32", "float64", "int64", "uint8"]
    shape: tuple[pydantic.PositiveInt, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Origin(pydantic.BaseModel, frozen=True):
    """The source that an index was last updated from."""

    kind: Literal["photos", "features"]
    place: str
    """The digest of the source's path and splits."""
    photos: str | None
    """The URI of the photo directory."""
    layout: str
    """A description of the row shape. Rows of different layouts cannot share a file."""


class DirectoryIdentity(NamedTuple):
    """What distinguishes an emptied subdirectory of photos from an unmounted one."""

    inode: int
    is_mount: bool


class Manifest(pydantic.BaseModel):
    """The content of `index.json`. The fields after `finished` are absent from older indexes."""

    format: int = FORMAT
    origin: Origin
    run: str = pydantic.Field(pattern=f"^{RUN_GLOB}$")
    """The name of the run's copy, which ends with its digest."""
    folder: str = pydantic.Field(
        pattern=f"^{ROWS_GLOB}$", default_factory=lambda: f"rows-{secrets.token_hex(8)}"
    )
    """The name of the directory of rows."""
    columns: dict[ColumnName, Column] = {}
    rows: pydantic.NonNegativeInt = 0
    journal_bytes: pydantic.NonNegativeInt = 0
    journal_crc: int = 0
    finished: bool = False
    column_crcs: dict[str, int] = {}
    has_captions: bool = False
    extractor: dict[str, Any] | None = None
    """The settings of the extractor that encoded the photos, with the digest of its weights."""
    model_source: str | None = None
    """The digest of an outside model's source code when it encoded the photos."""
    directories: dict[str, DirectoryIdentity] = {}
    """The subdirectories that hold indexed photos, by their percent-encoded paths."""

    def copy_without_rows(self) -> Manifest:
        """Return a manifest of the same index that refers to a new, empty directory of rows."""
        row_fields = {"folder", "columns", "rows", "journal_bytes", "journal_crc", "column_crcs"}
        return Manifest.model_validate(self.model_dump(exclude=row_fields))


def is_index_directory(directory: Path) -> bool:
    """Return whether `directory` has the manifest or the rows of an index."""
    return (directory / MANIFEST_FILE).exists() or any(directory.glob(ROWS_GLOB))


def read_manifest(directory: Path) -> Manifest:
    if not (path := directory / MANIFEST_FILE).is_file():
        if any(directory.glob(ROWS_GLOB)):
            raise NaafError(f"{path} is missing.")
        raise NaafError(
            f"{directory} is not an index: it has no {MANIFEST_FILE}. `naaf index` creates one."
        )
    match content := files.read_json(path):
        case {"format": version} if version != FORMAT:
            raise NaafError(f"{path} has format {version}, but this release reads {FORMAT}.")
    try:
        return Manifest.model_validate(content)
    except pydantic.ValidationError as error:
        raise NaafError(f"{path} is damaged: {format_validation_error(error)}") from None


class Snapshot(NamedTuple):
    """An index at one commit. Later writers do not affect it."""

    manifest: Manifest
    entries: dict[str, Entry]
    rows_by_digest: dict[str, int]
    """The row of each digest, including those of removed photos until the next compaction."""
    journal_line_count: int
    columns: Columns
    """The intact columns."""
    captions: Texts
    damage: dict[str, str]
    """A sentence that names the file, for each damaged column and for `captions`."""

    @classmethod
    def read(cls, directory: Path, checksum_bytes: float = QUERY_CHECKSUM_BYTES) -> Self:
        """Read an index, and verify the checksums of its columns of up to `checksum_bytes`.

        A damaged manifest or journal raises `NaafError`. Other files are reported in `damage`.
        """
        manifest = read_manifest(directory)
        rows_directory = directory / manifest.folder
        columns: Columns = {}
        captions: Texts = []
        damage: dict[str, str] = {}
        journal_lines = []
        try:
            journal_lines = _read_journal(rows_directory / JOURNAL_FILE, manifest)
        except NaafError as error:
            damage["journal"] = str(error)
        for name in manifest.columns:
            try:
                columns[name] = _map_column(rows_directory, name, manifest, checksum_bytes)
            except NaafError as error:
                damage[name] = str(error)
        try:
            captions = _read_captions(rows_directory / CAPTIONS_FILE, manifest)
        except NaafError as error:
            damage["captions"] = str(error)
        if damage and read_manifest(directory) != manifest:  # A writer has just moved the rows.
            return cls.read(directory, checksum_bytes)
        if "journal" in damage:
            raise NaafError(damage["journal"])

        entries, rows_by_digest = {}, {}
        for photo, *fields in journal_lines:
            if fields:
                entries[photo] = entry = Entry(*fields)
                rows_by_digest[entry.digest] = entry.row
            else:
                del entries[photo]
        return cls(manifest, entries, rows_by_digest, len(journal_lines), columns, captions, damage)


def _read_journal(path: Path, manifest: Manifest) -> list[list[Any]]:
    if not manifest.journal_bytes:
        return []
    with files.wrap_read_errors(path, TypeError, ValueError), path.open("rb") as file:
        if zlib.crc32(journal := file.read(manifest.journal_bytes)) != manifest.journal_crc:
            raise ValueError
        return list(json.loads(b"[%b]" % journal.rstrip().replace(b"\n", b",")))


def _map_column(
    directory: Path, name: ColumnName, manifest: Manifest, checksum_bytes: float
) -> Tensor:
    column, expected_crc = manifest.columns[name], manifest.column_crcs.get(name)
    with files.wrap_read_errors(path := directory / f"{name}.bin", TypeError, ValueError):
        array = np.memmap(path, column.dtype, "r", shape=(manifest.rows, *column.shape))
        is_verified = expected_crc is not None and array.nbytes <= checksum_bytes
        if is_verified and zlib.crc32(array.data) != expected_crc:
            raise ValueError
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The map is only read.
        return torch.from_numpy(array)


def _read_captions(path: Path, manifest: Manifest) -> Texts:
    if not manifest.has_captions and not path.exists():
        return []
    with files.wrap_read_errors(path, TypeError, ValueError):
        return [(text, name) for text, name in json.loads(path.read_bytes())]


def select_columns(columns: Columns, rows: Sequence[int] | Tensor | slice) -> Columns:
    """Return the given rows of each column: a view for a slice, and otherwise a copy."""
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in columns.items()}
    indices = torch.as_tensor(rows)
    return {name: column.index_select(0, indices) for name, column in columns.items()}


class Writer:
    """Appends to an index directory that the caller has locked. `commit` publishes the changes."""

    def __init__(
        self, directory: Path, manifest: Manifest, entries: Mapping[str, Entry] = frozendict()
    ) -> None:
        self.directory, self.manifest = directory, manifest.model_copy(deep=True)
        self.entries = dict(entries)
        self._rows_directory = directory / manifest.folder
        self._rows_directory.mkdir(exist_ok=True)
        committed_sizes = {JOURNAL_FILE: manifest.journal_bytes} | {
            f"{name}.bin": manifest.rows * column.row_bytes
            for name, column in manifest.columns.items()
        }
        for name, size in committed_sizes.items():
            with (self._rows_directory / name).open("ab") as file:
                file.truncate(size)

    def append_rows(self, photos: Mapping[str, tuple[str, str | None]], columns: Columns) -> None:
        """Append one row per photo. `photos` maps its name to its digest and stat signature."""
        arrays = {name: column.cpu().contiguous().numpy() for name, column in columns.items()}
        manifest, first_row = self.manifest, self.manifest.rows
        descriptions = _COLUMNS_ADAPTER.validate_python(
            {name: {"dtype": x.dtype.name, "shape": x.shape[1:]} for name, x in arrays.items()}
        )
        if not first_row:
            manifest.columns, manifest.column_crcs = descriptions, dict.fromkeys(arrays, 0)
        elif descriptions != manifest.columns:
            raise NaafError(
                f"The new rows differ in shape from those of {self.directory}. {REBUILD_HINT}"
            )
        for name, array in arrays.items():
            with (self._rows_directory / f"{name}.bin").open("ab") as file:
                file.write(array.data)
            if name in manifest.column_crcs:
                manifest.column_crcs[name] = zlib.crc32(array.data, manifest.column_crcs[name])
        manifest.rows += len(photos)
        self.append_journal(
            {name: Entry(row, *photos[name]) for row, name in enumerate(photos, first_row)}
        )

    def append_journal(self, changes: Mapping[str, Entry | None]) -> None:
        """Set the entries of the photos in `changes`. None removes a photo."""
        text = "".join(json.dumps([name, *(entry or ())]) + "\n" for name, entry in changes.items())
        with (self._rows_directory / JOURNAL_FILE).open("ab") as file:
            self.manifest.journal_bytes += file.write(text.encode())
        self.manifest.journal_crc = zlib.crc32(text.encode(), self.manifest.journal_crc)
        for name, entry in changes.items():
            if entry:
                self.entries[name] = entry
            else:
                del self.entries[name]

    def write_captions(self, captions: Texts) -> None:
        files.write_text(self._rows_directory / CAPTIONS_FILE, json.dumps(captions))
        self.manifest.has_captions = True

    def commit(self, *, finished: bool) -> None:
        for path in self._rows_directory.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        self.manifest.finished = finished
        write_manifest(self.directory, self.manifest)

    def delete_unreferenced_files(self) -> None:
        """Delete the directories of rows and runs that the committed manifest has superseded."""
        for path in [*self.directory.glob(RUN_GLOB), *self.directory.glob(ROWS_GLOB)]:
            if path.name not in (self.manifest.run, self.manifest.folder):
                shutil.rmtree(path, ignore_errors=True)  # Windows retains files that are open.


def write_manifest(directory: Path, manifest: Manifest) -> None:
    files.write_json(directory / MANIFEST_FILE, manifest.model_dump())


_COLUMNS_ADAPTER = pydantic.TypeAdapter(dict[ColumnName, Column])
