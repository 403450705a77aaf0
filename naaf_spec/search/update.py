"""Bring the rows of an index up to date with its source."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import batched, islice

from tqdm import tqdm

from naaf_spec.data.photos import TransientReadError
from naaf_spec.errors import NaafError
from naaf_spec.search.scorers import Scorer
from naaf_spec.search.sources import IndexSource
from naaf_spec.search.store import Entry, Snapshot, Writer, select_columns

CHUNK_SIZE = 256
"""The number of photos that are compared, or copied, at a time."""
COMMIT_INTERVAL_SECONDS = 1.0
PROBE_PHOTO_COUNT = 8
PROBE_TOLERANCES = frozendict(float32=1e-3, int16=5e-3, bfloat16=5e-2)
"""The relative difference that another device can cause, by the backbone's precision."""


@dataclass
class Changes:
    """The counts of one call of `build_index`."""

    photos: int = 0
    """The number of photos now in the index."""
    added: int = 0
    changed: int = 0
    removed: int = 0
    encoded: int = 0
    """The number of photos that the model encoded. Renamed and copied photos reuse their rows."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The error message of each photo that could not be read. The next call tries it again."""
    offline: list[str] = field(default_factory=list)
    """The photos that stay indexed although their file or directory is unavailable."""


def update_rows(
    writer: Writer,
    previous: Snapshot | None,
    source: IndexSource,
    scorer: Scorer,
    *,
    remove_offline: bool,
) -> Changes:
    """Append and remove rows until `writer` matches `source`. The caller makes the last commit."""
    old_entries = dict(writer.entries)
    offline_names = source.find_offline_photos(previous) if previous and not remove_offline else []
    writer.manifest.directories = source.read_directory_identities(previous, offline_names)
    writer.append_journal(
        dict.fromkeys(sorted(old_entries.keys() - source.names - {*offline_names}))
    )
    encoded_count = _encode_changed_photos(writer, previous, source, scorer)
    for name in sorted(source.errors.keys() & writer.entries.keys()):
        if isinstance(source.errors[name], TransientReadError) and not remove_offline:
            offline_names.append(name)
        else:
            writer.append_journal({name: None})
    messages = {name: str(error) for name, error in source.errors.items()}
    if not (entries := writer.entries):
        raise NaafError(f"None of the photos could be read. {min(messages.values())}")
    common_names = entries.keys() & old_entries.keys()
    return Changes(
        photos=len(entries),
        added=len(entries) - len(common_names),
        changed=sum(entries[name].digest != old_entries[name].digest for name in common_names),
        removed=len(old_entries) - len(common_names),
        encoded=encoded_count,
        unreadable=messages,
        offline=sorted(offline_names),
    )


def _encode_changed_photos(
    writer: Writer, previous: Snapshot | None, source: IndexSource, scorer: Scorer
) -> int:
    """Append a row for each new or changed photo. Return the number that had to be encoded."""
    # Signatures are read first, so a photo that changes while it is read is checked again later.
    signatures = {name: source.get_stat_signature(name) for name in source.names}
    candidates = [
        name
        for name, signature in signatures.items()
        if source.origin.kind != "photos"
        or name not in writer.entries
        or signature is None
        or writer.entries[name].stat_signature != signature
    ]
    encoded_count, commit_time = 0, time.monotonic()
    with tqdm(total=len(candidates), desc="index", unit="photo", leave=False, disable=None) as bar:
        for chunk in batched(candidates, CHUNK_SIZE, strict=False):
            digests = source.compute_digests(chunk)
            states = {name: (digest, signatures[name]) for name, digest in digests.items()}
            new_names = _reuse_rows(writer, previous, states)
            bar.update(len(chunk) - len(new_names))
            for names, images in source.encode_photos(new_names, scorer.model):
                if previous and not writer.manifest.extractor and source.origin.kind == "photos":
                    _check_same_backbone(previous, source, scorer)
                writer.manifest.extractor = source.extractor_settings
                columns = scorer.build_columns(images)
                writer.append_rows({name: states[name] for name in names}, columns)
                encoded_count += len(names)
                bar.update(len(names))
                if time.monotonic() - commit_time >= COMMIT_INTERVAL_SECONDS:
                    writer.commit(finished=False)
                    commit_time = time.monotonic()
    return encoded_count


def _reuse_rows(
    writer: Writer, previous: Snapshot | None, states: Mapping[str, tuple[str, str | None]]
) -> list[str]:
    """Enter the photos whose digest already has a row, and return the names of the others."""
    touched_entries, copied_rows, new_names = {}, {}, []
    for name, (digest, signature) in states.items():
        if (entry := writer.entries.get(name)) and entry.digest == digest:
            if entry.stat_signature != signature:
                touched_entries[name] = Entry(entry.row, digest, signature)
        elif previous and digest in previous.rows_by_digest:
            copied_rows[name] = previous.rows_by_digest[digest]
        else:
            new_names.append(name)
    writer.append_journal(touched_entries)
    if previous and copied_rows:
        columns = select_columns(previous.columns, list(copied_rows.values()))
        writer.append_rows({name: states[name] for name in copied_rows}, columns)
    return new_names


def _check_same_backbone(previous: Snapshot, source: IndexSource, scorer: Scorer) -> None:
    """For an index that records no weights, check that the backbone reproduces a stored row."""
    indexed_photos = (
        (name, previous.rows_by_digest[digest])
        for name in source.names
        for digest in source.compute_digests([name]).values()
        if digest in previous.rows_by_digest
    )
    rows = dict(islice(indexed_photos, PROBE_PHOTO_COUNT))
    settings, errors = source.extractor_settings or {}, []
    for names, images in source.encode_photos(list(rows), scorer.model):
        # Sums over regions, because rounding can reorder a detector's boxes.
        actual = scorer.build_columns(images)["values"].sum(1).cpu()
        expected = previous.columns["values"][[rows[name] for name in names]].sum(1)
        errors += ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).tolist()
    if errors and min(errors) > PROBE_TOLERANCES[settings["precision"]]:
        raise NaafError(
            f"The backbone {settings['backbone']} no longer has the weights that encoded the "
            "indexed photos. Restore them, or extract, train and index again with the new ones."
        )
