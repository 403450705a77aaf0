"""Find and validate a benchmark's JSON files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydantic

from naaf_spec.errors import NaafError, format_validation_error
from naaf_spec.runtime import files


def find_annotation_files(
    directory: Path, stems: Sequence[str], subdirectory: str, url: str
) -> dict[str, Path]:
    """Find every `STEM.json` in `directory`, or in `subdirectory` if it is a clone of `url`."""
    parent = directory / subdirectory if (directory / subdirectory).is_dir() else directory
    paths = {stem: parent / f"{stem}.json" for stem in stems}
    if missing := [path.name for path in paths.values() if not path.is_file()]:
        raise NaafError(f"{parent} lacks {', '.join(missing)}. See {subdirectory}/ in {url}.")
    return paths


def read_annotation_file(path: Path, schema: Any, benchmark: str) -> Any:
    """Read the JSON file `path` as the type `schema`."""
    try:
        return pydantic.TypeAdapter(schema).validate_python(files.read_json(path))
    except pydantic.ValidationError as error:
        cause = format_validation_error(error)
        raise NaafError(f"{path} is not a file of {benchmark}: {cause}") from None
