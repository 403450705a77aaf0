"""Create an index, resume it, or update it."""

import logging
import math
import shutil
import tempfile
from collections.abc import Container, Sequence
from contextlib import ExitStack
from itertools import batched
from os import PathLike
from pathlib import Path

from naaf_spec.data.extractor_config import describe_extractor_mismatch
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.models import hash_model_source
from naaf_spec.models.encoding import tokenize_captions
from naaf_spec.runs.run import Run
from naaf_spec.runtime import files
from naaf_spec.runtime.outputs import OutputDirectory, describe_changes
from naaf_spec.search.run_copy import (
    check_intact,
    check_model_source,
    copy_run,
    hash_files,
    load_copy,
    restore_copy,
)
from naaf_spec.search.scorers import Scorer, create_scorer
from naaf_spec.search.sources import IndexSource, is_precomp_directory, open_source
from naaf_spec.search.store import (
    INDEX_KIND,
    Manifest,
    Snapshot,
    Writer,
    is_index_directory,
    select_columns,
    write_manifest,
)
from naaf_spec.search.texts import read_texts
from naaf_spec.search.update import CHUNK_SIZE, Changes, update_rows
from naaf_spec.search.zero_shot import create_zero_shot_run, is_zero_shot_run

log = logging.getLogger(__name__)


def build_index(
    source: str | PathLike[str],
    run: str | PathLike[str] | None,
    out: str | PathLike[str],
    *,
    splits: Sequence[str] = (),
    photos: str | PathLike[str] | None = None,
    captions: str | PathLike[str] | None = None,
    only: Container[str] | None = None,
    replace_stale: bool = False,
    remove_offline: bool = False,
    device: str | None = None,
) -> Changes:
    """Encode the photos that the index `out` does not hold yet, and remove the deleted ones.

    Args:
        source: A directory of photos, or a feature directory.
        run: The run whose model and extractor encode them. The index stores a copy. None selects
            SigLIP with word boundaries, which needs no training.
        out: The index directory.
        splits: The splits of a feature directory. The default is `test`.
        photos: The directory with the photos of a feature directory, for display.
        captions: A caption file to store for `Index.describe`. The default is a split's captions.
        only: The names of the photos that may be added. The default is all.
        replace_stale: If `out` is damaged, or is of another run or other photos, rename it to
            `NAME.stale-N` and build a new index.
        remove_offline: Also remove the photos whose file or directory is unavailable.
        device: The default is CUDA if it is available, and otherwise the CPU.
    """
    output = OutputDirectory(Path(out), INDEX_KIND, replace_stale=replace_stale)
    with ExitStack() as stack:
        staging_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if run is None:
            dataset = Dataset(source) if is_precomp_directory(Path(source), splits) else None
            requested_run = create_zero_shot_run(staging_directory / "zero-shot", dataset)
        else:
            requested_run = Run(run)
        photo_directory = Path(photos) if photos else None
        index_source = open_source(Path(source), requested_run, splits, photo_directory, device)
        texts = index_source.captions
        if captions:
            texts = read_texts(Path(captions), index_source.names, photo_directory or Path(source))
        run_copy = copy_run(requested_run, staging_directory)
        scorer = create_scorer(load_copy(run_copy, device))
        tokenize_captions(scorer.model, [text for text, _ in texts], str(captions or source))

        stack.enter_context(output)
        previous = _read_current_index(output, requested_run, run_copy, index_source, scorer)
        if previous:
            if run is None and previous.manifest.run != run_copy.name:
                # The rows are of an earlier default model, which also encodes the new photos.
                scorer = create_scorer(load_copy(output.path / previous.manifest.run, device))
            previous = _repair_index(output.path, previous, run_copy, scorer)
            manifest = previous.manifest
            _adopt_stored_extractor(index_source, output.path, manifest)
        else:
            manifest = Manifest(
                origin=index_source.origin,
                run=run_copy.name,
                model_source=hash_model_source(requested_run.model_type),
            )
            shutil.copytree(run_copy, output.path / manifest.run, dirs_exist_ok=True)
            write_manifest(output.path, manifest)

        writer = Writer(output.path, manifest, previous.entries if previous else {})
        writer.manifest.origin = index_source.origin
        if only is not None:
            index_source.names = [x for x in index_source.names if x in only or x in writer.entries]
        changes = update_rows(writer, previous, index_source, scorer, remove_offline=remove_offline)
        if texts and texts != (previous.captions if previous else []):
            writer.write_captions(texts)
        if writer.manifest != manifest or not manifest.finished:
            writer.commit(finished=True)
            snapshot = Snapshot.read(output.path, checksum_bytes=0)
            # A missing directory may be mounted again, so this update does not compact its rows.
            missing_directories = manifest.directories.keys() - snapshot.manifest.directories.keys()
            if _needs_compaction(snapshot) and not missing_directories:
                writer = _rewrite_index(output.path, snapshot, scorer)
        writer.delete_unreferenced_files()
    return changes


def _read_current_index(
    output: OutputDirectory, run: Run, run_copy: Path, source: IndexSource, scorer: Scorer
) -> Snapshot | None:
    """Return the index in `output` if its rows can be reused. A stale one is renamed aside."""
    directory = output.path
    if not is_index_directory(directory):
        return None
    try:
        snapshot = Snapshot.read(directory, checksum_bytes=math.inf)
        if not snapshot.manifest.rows:
            return None
        if names := sorted(snapshot.damage.keys() - scorer.DERIVED_COLUMNS - {"captions"}):
            raise NaafError(" ".join(snapshot.damage[name] for name in names))
        if snapshot.manifest.run != run_copy.name:
            _check_same_run(directory, snapshot.manifest, run)
        check_model_source(directory, snapshot.manifest, run.model_type)
        if snapshot.manifest.origin.place != source.origin.place and not _is_moved(
            snapshot, source
        ):
            raise NaafError(f"{directory} is an index of other photos.")
    except NaafError as error:
        output.report_stale(str(error))
    else:
        if (layout := snapshot.manifest.origin.layout) == source.origin.layout:
            return snapshot
        log.info("The features now have %s, not %s.", source.origin.layout, layout)
    output.rename_aside()
    return None


def _check_same_run(directory: Path, manifest: Manifest, run: Run) -> None:
    """Compare `run` with the index's copy, which another release may have serialized."""
    check_intact(copy_directory := directory / manifest.run)
    if is_zero_shot_run(run) and is_zero_shot_run(stored_run := Run(copy_directory)):
        stored_extractor = manifest.extractor or stored_run.metadata["extractor"]
        extractor = run.metadata["extractor"]
        if manifest.origin.kind == "photos":  # New photos get the stored preprocessing.
            extractor = stored_extractor | {
                key: extractor.get(key) for key in ("backbone", "weights")
            }
        changes = describe_extractor_mismatch(stored_extractor, extractor)
    else:
        stored_digests = hash_files(copy_directory)
        paths = (run.directory / name for name in stored_digests)
        digests = {path.name: files.hash_path(path) for path in paths if path.exists()}
        changes = describe_changes({"files": stored_digests}, {"files": digests})
    if changes:
        raise NaafError(f"{directory} was made with another run or epoch: {changes.rstrip('.')}.")


def _is_moved(snapshot: Snapshot, source: IndexSource) -> bool:
    """Return whether `source`, at another path, holds most of the indexed photos."""
    missing_digests = {entry.digest for entry in snapshot.entries.values()}
    for names in batched(source.names, CHUNK_SIZE, strict=False):
        missing_digests -= set(source.compute_digests(names).values())
        if len(missing_digests) <= len(snapshot.entries) // 2:
            return True
    return False


def _adopt_stored_extractor(source: IndexSource, directory: Path, manifest: Manifest) -> None:
    """Make `source` encode new photos with the weights and preprocessing of the stored rows."""
    if source.origin.kind == "photos":
        stored_run = Run(directory / manifest.run)
        source.extractor_settings = manifest.extractor or stored_run.metadata["extractor"]


def _repair_index(directory: Path, snapshot: Snapshot, run_copy: Path, scorer: Scorer) -> Snapshot:
    """Restore the files that can be restored without encoding a photo, and name each."""
    if snapshot.manifest.run == run_copy.name:
        restore_copy(directory / run_copy.name, run_copy)
    if "captions" in snapshot.damage:
        log.warning("%s `naaf index --captions` replaces it.", snapshot.damage["captions"])
    if not (damaged_columns := sorted(snapshot.damage.keys() & scorer.DERIVED_COLUMNS)):
        return snapshot
    for name in damaged_columns:
        log.warning("%s Computing it again.", snapshot.damage[name])
    _rewrite_index(directory, snapshot, scorer)
    return Snapshot.read(directory, checksum_bytes=0)


def _needs_compaction(snapshot: Snapshot) -> bool:
    """Return whether a quarter of the rows, or three quarters of the journal, are obsolete."""
    photo_count = len(snapshot.entries)
    has_obsolete_rows = 4 * photo_count <= 3 * snapshot.manifest.rows
    return has_obsolete_rows or snapshot.journal_line_count > 4 * photo_count


def _rewrite_index(directory: Path, snapshot: Snapshot, scorer: Scorer) -> Writer:
    """Copy the rows in use to a new directory of rows, with their derived columns recomputed."""
    writer = Writer(directory, snapshot.manifest.copy_without_rows())
    for chunk in batched(snapshot.entries.items(), CHUNK_SIZE, strict=False):
        columns = select_columns(snapshot.columns, [entry.row for _, entry in chunk])
        states = {name: (entry.digest, entry.stat_signature) for name, entry in chunk}
        writer.append_rows(states, scorer.add_derived_columns(columns))
    if snapshot.captions:
        writer.write_captions(snapshot.captions)
    writer.commit(finished=snapshot.manifest.finished)
    return writer
