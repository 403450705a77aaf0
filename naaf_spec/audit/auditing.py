"""`naaf audit`: start, resume or repeat an audit."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from scipy.special import expit

from naaf_spec.audit.assessments import assess_records
from naaf_spec.audit.inputs import AuditInputs, read_inputs
from naaf_spec.audit.report import PAGE_FILE, REPORT_FILES, write_report
from naaf_spec.audit.results import DEFAULT_THRESHOLD, Audit, AuditedCaption, AuditedWord
from naaf_spec.config import Settings
from naaf_spec.data.layout import SKIPPED_ITEMS_FILE
from naaf_spec.data.names import format_file_name
from naaf_spec.errors import NaafError
from naaf_spec.extract.captions import CaptionRecord
from naaf_spec.extract.join import describe_record
from naaf_spec.extract.skipped import MAX_LOGGED_ITEMS, add_read_failures
from naaf_spec.models.assessment import CaptionAssessment
from naaf_spec.models.encoding import tokenize_captions
from naaf_spec.runs.run import Run
from naaf_spec.runtime import files
from naaf_spec.runtime.device import select_device
from naaf_spec.runtime.outputs import OutputDirectory, OutputKind
from naaf_spec.search.build import build_index
from naaf_spec.search.index import Index
from naaf_spec.search.store import is_index_directory
from naaf_spec.search.update import Changes

type PathArgument = str | PathLike[str]

FORMAT = 1
MARKER_FILE, CACHE_FILE, INDEX_DIRECTORY = "naaf-audit.json", "assessments.sqlite", "index"
AUDIT_KIND = OutputKind("an audit", (MARKER_FILE,))

log = logging.getLogger(__name__)


def audit_captions(
    photos: PathArgument | Sequence[PathArgument],
    captions: PathArgument | Sequence[PathArgument] = (),
    *,
    run: PathArgument | None = None,
    index: PathArgument | None = None,
    out: PathArgument | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    mismatch_rate: float | None = None,
    replace_stale: bool = False,
    device: str | None = None,
) -> Audit:
    """Rank captions by the probability that they mismatch their photos.

    Args:
        photos: A directory of photos, or Parquet files with photos and captions.
        captions: Caption files. Without any, the captions are read from among the photos.
        run: A run whose model can assess words, or an index. The default needs no training.
        index: An index of `photos` to use with its model. It is not changed.
        out: The directory for the report, and for the work that the next audit reuses. Without
            it, nothing is stored.
        threshold: The probability from which a caption is flagged.
        mismatch_rate: The fraction of captions that are expected to be false, for a model with
            that setting. The probabilities are calibrated for it.
        replace_stale: If the index in `out` is damaged, or is of another run or other photos,
            rename it aside and build a new one.
        device: The default is CUDA if it is available, and otherwise the CPU.
    """
    if not 0 <= threshold <= 1:
        raise NaafError(f"threshold must be from 0 to 1, not {threshold}.")
    if mismatch_rate is not None and not 0 < mismatch_rate < 1:
        raise NaafError(f"mismatch_rate must be above 0 and below 1, not {mismatch_rate}.")
    settings = {} if mismatch_rate is None else {"mismatch_rate": mismatch_rate}
    if run and index:
        raise NaafError("Give --run or --index, not both: an index has its own model.")
    if run and is_index_directory(Path(run)):
        run, index = None, run
    caption_paths, target_device = _list_paths(captions), select_device(device)
    with ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(TemporaryDirectory(prefix="naaf-audit-")))
        output = OutputDirectory(Path(out or temporary_directory / "audit"), AUDIT_KIND)
        _check_not_overwritten(caption_paths, output.path)
        inputs = read_inputs(_list_paths(photos), caption_paths, temporary_directory / "photos")
        if run:
            _check_run(Run(run), settings)
        opened_index = _open_index(index, inputs, settings) if index else None

        stack.enter_context(output)
        files.write_json(output.path / MARKER_FILE, {"format": FORMAT})
        changes = Changes()
        if opened_index is None:
            changes = build_index(
                inputs.scan.directory,
                run,
                output.path / INDEX_DIRECTORY,
                only={record.photo for record in inputs.records},
                replace_stale=replace_stale,
                device=device,
            )
            opened_index = _open_index(output.path / INDEX_DIRECTORY, inputs, settings)
        opened_index.model.to(target_device)
        records = _select_records(inputs, opened_index, changes.unreadable)
        assessments, count = assess_records(opened_index, records, output.path / CACHE_FILE)
        skipped_items = add_read_failures(
            inputs.skipped_items, inputs.scan, changes.unreadable.values()
        )
        audit = Audit(
            captions=_rank_captions(records, assessments),
            threshold=threshold,
            skipped={reason: items for reason, items in skipped_items.items() if items},
            model=opened_index.model.config.model,
            encoded_count=changes.encoded,
            assessed_count=count,
        )
        if out:
            write_report(audit, output.path, inputs.scan.directory)
    _log_outcome(audit, output.path if out else None)
    return audit


def _list_paths(paths: PathArgument | Sequence[PathArgument]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else list(map(Path, paths))


def _check_not_overwritten(caption_paths: Sequence[Path], output_directory: Path) -> None:
    report_paths = {(output_directory / name).resolve() for name in REPORT_FILES}
    for path in caption_paths:
        if path.resolve() in report_paths:
            raise NaafError(f"This audit would overwrite its captions {path}. Pass a copy of them.")


def _build_model_error(source: PathArgument, model_name: str) -> NaafError:
    return NaafError(
        f"{source} has the model {model_name!r}, which cannot assess words. Omit --run and "
        "--index to use the default model, or name a run of a NAAF model."
    )


def _check_run(run: Run, settings: Settings) -> None:
    """Raise the errors of `_open_index` before any photo is encoded."""
    if not run.model_type.can_assess:
        raise _build_model_error(run.name, run.config.model)
    run.config.with_overrides(settings, "search")


def _open_index(directory: PathArgument, inputs: AuditInputs, settings: Settings) -> Index:
    index = Index(directory, inputs.scan.directory, settings=settings)
    if not index.model.can_assess:
        raise _build_model_error(directory, index.model.config.model)
    return index


def _select_records(
    inputs: AuditInputs, index: Index, read_errors: Mapping[str, str]
) -> list[CaptionRecord]:
    """Return the records that `index` can assess, and add the others to the skipped items."""
    reasons = {}
    for photo in dict.fromkeys(record.photo for record in inputs.records):
        try:
            if photo in read_errors:
                reasons[photo] = "captions of unreadable photos"
            elif not index.get_path(photo):
                reasons[photo] = "captions whose photo is not in the index or has changed since"
        except NaafError:
            reasons[photo] = "captions of unreadable photos"
    selected_records = []
    for record in inputs.records:
        try:
            tokenize_captions(index.model, [record.text])
            reason = reasons.get(record.photo)
        except NaafError:
            reason = "captions that are too long for the model"
        if reason:
            inputs.skipped_items[reason].append(describe_record(record))
        else:
            selected_records.append(record)
    if not selected_records:
        raise NaafError(
            f"No caption can be audited with the index {index.directory}. There are only {reason}, "
            f"such as {format_file_name(describe_record(record))}."
        )
    return selected_records


def _rank_captions(
    records: Sequence[CaptionRecord], assessments: Sequence[CaptionAssessment]
) -> list[AuditedCaption]:
    """Sort by log-odds, which differ even where the probabilities round to 1."""
    captions = []
    for record, assessment in sorted(
        zip(records, assessments, strict=True), key=lambda pair: -pair[1].log_odds
    ):
        words = [
            AuditedWord(record.text[start:end], None if x is None else float(expit(x)), start)
            for start, end, x, _ in assessment.words
        ]
        probability = float(expit(assessment.log_odds))
        captions.append(
            AuditedCaption(record.photo, record.text, probability, words, record.location)
        )
    return captions


def _log_outcome(audit: Audit, output_directory: Path | None) -> None:
    for reason, descriptions in audit.skipped.items():
        log.warning("Skipped %s: %d", reason, len(descriptions))
        for description in descriptions[:MAX_LOGGED_ITEMS]:
            log.warning("  %s", format_file_name(description))
    if output_directory is None:
        return
    if audit.skipped:
        log.warning("%s lists the skipped items.", output_directory / SKIPPED_ITEMS_FILE)
    counts = audit.encoded_count, audit.assessed_count
    log.info("Encoded %d photos and assessed %d captions.", *counts)
    log.info("Wrote %s.", output_directory / PAGE_FILE)
