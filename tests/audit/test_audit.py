"""`naaf audit` on photos of two colors, with a run whose words match exactly those colors."""

import csv
import json
import shutil

import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy.special import expit

from naaf_spec.audit import assessments, audit_captions
from naaf_spec.cli import main
from naaf_spec.errors import NaafError
from naaf_spec.models.naaf import Naaf
from naaf_spec.runs.run import Run
from naaf_spec.search import Index, build_index
from naaf_spec.train import train
from tests.run_helpers import raise_interrupt, replace_call
from tests.search.fixtures import SETTINGS, create_photo, read_files

PAIRS = [
    ("red-blue.png", "red and blue"),
    ("green-blue.png", "Green and Yellow, zebra."),
    ("pink-red.png", "pink square"),
]


@pytest.fixture
def run_audit(workspace, corpus, write_captions, tmp_path):
    def audit_pairs(pairs=PAIRS, **options):
        options = {"run": corpus.run, "out": tmp_path / "audit"} | options
        return audit_captions(workspace.photos, write_captions(*pairs), **options)

    return audit_pairs


def test_json_ranks_captions_with_the_probability_of_each_word(naaf, corpus, write_captions):
    arguments = "audit", corpus.photos, "--captions", write_captions(*PAIRS), "--run", corpus.run
    index, (file, text) = Index(corpus.index), PAIRS[1]
    [expected] = index.model.assess_pairs(index.get_images([file]), [text])

    first, *others = json.loads(naaf(*arguments, "--json"))

    probabilities = [pytest.approx(expit(word.log_odds), rel=1e-4) for word in expected.words[:3]]
    words = zip(["Green", "and", "Yellow", "zebra"], [*probabilities, None], strict=True)
    assert first == {
        "file": file,
        "caption": text,
        "probability": pytest.approx(expit(expected.log_odds)),
        "words": [{"text": word, "probability": probability} for word, probability in words],
    }
    assert first["probability"] > 0.5 > others[0]["probability"] >= others[1]["probability"]
    summary, line = naaf(*arguments).splitlines()
    assert summary.startswith("1 of 3 captions of 3 photos")
    assert line.endswith("green-blue.png  Green and [Yellow], zebra.")
    assert naaf(*arguments, "--threshold", 0).startswith("3 of 3")


def test_report_files_hold_every_caption_and_no_formula(run_audit, tmp_path):
    audit = run_audit([*PAIRS, ("red-blue.png", "=red"), ("red-blue.png", "...")])

    assert json.loads((tmp_path / "audit" / "audit.json").read_text()) == audit.as_json()
    rows = list(csv.DictReader((tmp_path / "audit" / "audit.csv").read_text().splitlines()))
    assert [row["caption"].lstrip("'") for row in rows] == [x.caption for x in audit.captions]
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    row = next(row for row in rows if "zebra" in row["caption"])
    assert (row["flagged"], row["suspect_word"], rows[-1]["flagged"]) == ("1", "Yellow", "0")
    assert row["source"].endswith("captions.txt, line 2")


def test_second_audit_repeats_only_what_changed(run_audit, workspace, extractor):
    first = run_audit()
    assert (first.encoded_count, extractor.photo_count, first.assessed_count) == (3, 3, 3)

    edited = run_audit([PAIRS[0], ("green-blue.png", "green and blue")])
    assert (edited.encoded_count, edited.assessed_count, edited.flagged) == (0, 1, [])
    repeated = run_audit()
    assert (extractor.load_count, repeated.assessed_count) == (1, 0)
    assert repeated.captions == first.captions

    create_photo("pink", "green").save(workspace.photos / "red-blue.png")
    changed = run_audit()
    assert (changed.encoded_count, changed.assessed_count, len(changed.flagged)) == (1, 1, 2)


def test_another_run_reuses_no_assessment(run_audit, corpus, tmp_path):
    other_run = Run(shutil.copytree(corpus.run, tmp_path / "other"))
    model = other_run.load("cpu")
    model.image.weight.data *= -1
    other_run.save_best(model)
    run_audit()

    with pytest.raises(NaafError, match=r"another run.*--replace-stale"):
        run_audit(run=other_run.directory)
    assert len(run_audit(run=other_run.directory, replace_stale=True).flagged) == 3


def test_finished_batches_survive_an_interruption(run_audit, monkeypatch):
    monkeypatch.setattr(assessments, "PAIR_BATCH_SIZE", 2)
    replace_call(monkeypatch, Naaf, "assess_pairs", 1, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_audit()

    resumed = run_audit()

    assert (resumed.encoded_count, resumed.assessed_count) == (0, 1)
    assert resumed.captions == run_audit(out=None).captions


def test_interruption_without_out_claims_no_saved_work(corpus, write_captions, extractor, capsys):
    extractor.before_each_batch = raise_interrupt
    arguments = corpus.photos, "--captions", write_captions(*PAIRS), "--run", corpus.run

    assert main(["audit", *map(str, arguments)]) == 130
    assert capsys.readouterr().err.endswith("naaf: interrupted.\n")


@pytest.mark.parametrize("option", ["run", "index"])
def test_existing_index_is_unchanged_and_its_stale_rows_are_not_used(
    run_audit, workspace, extractor, option
):
    workspace.update_index()
    index_files, extractor.photo_count = read_files(workspace.index), 0
    create_photo("green", "green").save(workspace.photos / "pink-red.png")

    audit = run_audit(**{"run": None, option: workspace.index})

    assert [caption.file for caption in audit.captions] == ["green-blue.png", "red-blue.png"]
    [item] = audit.skipped["captions whose photo is not in the index or has changed since"]
    assert item.startswith("pink-red.png")
    assert (read_files(workspace.index), extractor.photo_count) == (index_files, 0)


def test_everything_that_is_not_audited_is_reported(run_audit, workspace, tmp_path, caplog):
    (workspace.photos / "pink-red.png").write_bytes(b"damaged")

    audit = run_audit([*PAIRS, ("absent.png", "red"), ("red-green.png", "")])

    assert len(audit.captions) == 2
    assert {reason: len(items) for reason, items in audit.skipped.items()} == {
        "captions without a photo": 1,
        "empty captions": 1,
        "photos without a caption": 17,
        "captions of unreadable photos": 1,
        "unreadable photos": 1,
    }
    assert json.loads((tmp_path / "audit" / "left_out.json").read_text()) == audit.skipped
    for name in "absent.png", "pink-red.png":
        assert name in caplog.text
        assert name in (tmp_path / "audit" / "index.html").read_text()


@pytest.mark.parametrize("layout", ["sidecars", "metadata", "parquet"])
def test_captions_among_the_photos_give_the_same_result(run_audit, workspace, corpus, layout):
    expected, photos = run_audit(), workspace.photos
    if layout == "sidecars":
        for name, text in PAIRS:
            (photos / name).with_suffix(".txt").write_text(text)
    elif layout == "metadata":
        lines = (json.dumps({"file_name": name, "text": text}) for name, text in PAIRS)
        (photos / "metadata.jsonl").write_text("\n".join(lines))
    else:
        rows = [
            {"image": {"bytes": (photos / name).read_bytes(), "path": name}, "caption": text}
            for name, text in PAIRS
        ]
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), photos := photos / "a.parquet")

    actual = audit_captions(photos, run=corpus.run)

    assert [x[:2] for x in actual.captions] == [x[:2] for x in expected.captions]
    assert actual.captions[0].probability == pytest.approx(expected.captions[0].probability)


def test_mistakes_are_refused_before_anything_is_written(refused, corpus, write_captions, tmp_path):
    captions, out = write_captions(*PAIRS), tmp_path / "audit"
    baseline = train(corpus.data, tmp_path / "run", model="vsepp", settings=SETTINGS).directory
    build_index(corpus.data, baseline, tmp_path / "index")
    arguments = "audit", corpus.photos, "--captions", captions, "--out", out

    assert "cannot assess" in refused(*arguments, "--run", baseline)
    assert "cannot assess" in refused(*arguments, "--index", tmp_path / "index")
    assert "not an index" in refused(*arguments, "--index", corpus.run)
    assert "not both" in refused(*arguments, "--run", corpus.run, "--index", corpus.index)
    assert "from 0 to 1" in refused(*arguments, "--threshold", "nan")
    assert "is not an audit" in refused(*arguments, "--out", tmp_path)
    assert "would overwrite" in refused(*arguments, "--captions", out / "audit.csv")
    assert "one directory" in refused("audit", captions, "--out", out)
    write_captions(("absent.png", "red"))
    assert "No photo has a caption" in refused(*arguments)
    assert not out.exists()
