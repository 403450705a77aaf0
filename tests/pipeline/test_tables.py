"""The tables and the other files that are built from results."""

from pathlib import Path

import pytest

from naaf_spec.data.layout import NARRATIVES_REPORT_FILE
from naaf_spec.evaluate.near_misses import KINDS, RULE_VERSION
from naaf_spec.models.naaf import NaafConfig
from naaf_spec.pipeline.commands import build_jobs
from naaf_spec.pipeline.data_facts import count_images_without_features
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.pipeline.published import PUBLISHED_PATH
from naaf_spec.runtime import files
from tests.pipeline.result_helpers import write_results

pytestmark = pytest.mark.usefixtures("no_plots")


def read_markdown(dataset):
    """Return the text of tables.md without escapes, and the cells of each of its table lines."""
    text = Path("results", dataset, "tables.md").read_text(encoding="utf-8").replace("\\", "")
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return text, [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_the_csv_has_the_published_columns_and_means_over_seeds(project):
    project.set_params({"datasets.toy.seeds": [1, 2, 3]})
    write_results("toy", "naaf", [50, 51, 55])
    write_results("toy", "paper", [40])
    records = project.build_table("toy")

    published_columns = PUBLISHED_PATH.read_text().splitlines()[0].split(",")
    assert list(records["NAAF"]) == [*published_columns, "seeds", "rsum_sd"]
    columns = ("i2t_r1", "rsum", "seeds", "rsum_sd", "note")
    values = {name: [record[column] for column in columns] for name, record in records.items()}
    # The rSums 300, 306 and 330 have a variance of 252.
    assert values["NAAF"] == ["52.00", "312.00", "3", "15.87", "synthetic"]
    assert values["NAAF paper"] == ["40.00", "240.00", "1", "", "synthetic"]
    assert values["no GloVe"] == [
        "",
        "",
        "0",
        "",
        "not run: needs GloVe in the other rows; synthetic",
    ]
    text, lines = read_markdown("toy")
    assert text.startswith("### Toy (synthetic): Main results")
    assert [line[-2] for line in lines[2:4]] == ["**312.0 ± 15.9**", "240.0"]
    metrics = files.read_json(Path("results/toy/metrics/naaf.json"))
    assert metrics == {"rsum": 312, "i2t_r1": 52, "t2i_r1": 52}


def test_each_row_is_compared_with_the_published_row_of_the_same_ensemble_size(project):
    for key, recall in ("naaf", 80), ("ensemble", 81), ("batch-32", 79):
        write_results("flickr30k", key, [recall])
    project.build_table("flickr30k")
    text, lines = read_markdown("flickr30k")

    def get_first_recalls(name):
        index = [line[0] for line in lines].index(name)
        return [line[2].strip("*") for line in lines[index : index + 3]]

    assert get_first_recalls("NAAF") == ["79.6", "80.0", "+0.4"]
    assert get_first_recalls("NAAF ensemble") == ["81.9", "81.0", "-0.9"]
    assert get_first_recalls("no masks")[:2] == ["74.2", "not run"]
    assert get_first_recalls("SGRAF")[:2] == ["77.8", "not run"]
    assert ["batch 32", "-3.6", "-1.0", "+2.6", "", "-6.0", ""] in lines
    assert "Test set: 1,000 images and 5,000 captions." in text
    assert " & difference & +0.4 & " in Path("results/flickr30k/tables.tex").read_text()


def test_an_ablation_without_a_result_takes_its_effect_from_its_inverse(project):
    for key, recall in ("naaf", 50), ("glove", 52):
        write_results("flickr8k", key, [recall])
    project.build_table("flickr8k")

    text, lines = read_markdown("flickr8k")
    assert ["no GloVe", "-3.7", "-2.0", "-16.0", "-12.0"] in lines
    assert ["no masks", "-5.4", "not run", "-15.5", "not run"] in lines
    assert "no GloVe: ours is NAAF minus NAAF + GloVe." in text


@pytest.mark.parametrize(
    ("report", "fields", "description"),
    [
        ({"images": 60, "captions": 300}, {}, "test images 60, not 1,000"),
        ({}, {"train_caption_count": 500}, "training captions 500, not 145,000"),
        ({}, {"feature_dimension": 384}, "feature dimension 384, not 2,048"),
    ],
)
def test_stand_in_data_is_labeled_and_has_no_difference_from_the_paper(
    project, report, fields, description
):
    for key in "naaf", "batch-32":
        write_results("flickr30k", key, [10], report, **fields)

    assert description in project.build_table("flickr30k")["NAAF"]["note"]
    text, _ = read_markdown("flickr30k")
    assert text.startswith("### Flickr30K (stand-in data): ")
    assert "difference" not in text.partition("Significance of")[0]


def test_a_table_lists_the_settings_that_differ_from_the_papers(project):
    project.set_params({"datasets.flickr30k.settings.epochs": 2})
    for key, overrides in ("no-masks", {"masks": False}), ("no-glove", {"glove": None}):
        settings = {"epochs": 2, "glove": "vectors"} | overrides
        config = NaafConfig.of_recipe("naaf", "released", settings)
        write_results("flickr30k", key, [50], {"members": [{"settings": config.as_json()}]})
    config = NaafConfig.of_recipe("naaf", "best", {"epochs": 2, "glove": "vectors"})
    write_results("flickr30k", "best", [50], {"members": [{"settings": config.as_json()}]})
    project.build_table("flickr30k")

    text, _ = read_markdown("flickr30k")
    assert "of the paper's runs: recipe=best, epochs=2 (published: 20).\n" in text
    assert "of the paper's runs: epochs=2 (published: 20).\n" in text
    assert "no masks, also: masks=false (published: true).\n" in text
    assert "no GloVe, also: glove=none (published: GloVe).\n" in text


def test_near_misses_are_means_over_the_seeds_that_the_current_rule_measured(project):
    def make_report(percent):
        empty = {kind: {"pairs": 0, "percent": None} for kind in KINDS}
        measured = {"pairs": 9, "percent": percent, "unrelated": percent - 20}
        return {"near_misses": empty | {"all": measured}}

    write_results("toy", "naaf", [50, 50], make_report(80), near_miss_rule=RULE_VERSION)
    write_results("toy", "naaf", [50], make_report(70), near_miss_rule=RULE_VERSION)
    write_results("toy", "no-negative", [50], make_report(70), near_miss_rule=RULE_VERSION - 1)
    project.build_table("toy")

    _, lines = read_markdown("toy")
    assert ["NAAF", "75.0 ± 7.1", "", "", "", "", "55.0 ± 7.1", "2"] in lines
    assert ["no negative branch", "not run", *[""] * 6] in lines


def test_near_misses_with_the_hubness_correction_are_labeled_and_never_averaged_with_others(
    project,
):
    def write_near_misses(recalls, **metrics):
        kinds = {kind: {"pairs": 0} for kind in KINDS} | {"all": {"pairs": 9, **metrics}}
        config = NaafConfig.of_recipe("naaf", "best", {"epochs": 8, "lr": 0.003})
        report = {"near_misses": kinds, "members": [{"settings": config.as_json()}]}
        write_results("toy", "mine", recalls, report, near_miss_rule=RULE_VERSION)
        project.build_table("toy")
        text, lines = read_markdown("toy")
        return text, [line for line in lines if line[0].startswith("mine")][-1]

    row = {"row": "mine", "table": "main", "features": "main", "from": "vocabulary"}
    row |= {"train": {"recipe": "best"}, "near_misses": True}
    project.set_params(
        {"experiments.mine": row, "datasets.toy.settings": {"epochs": 8, "lr": 0.003}}
    )
    _, line = write_near_misses([50, 50], percent=70, unrelated=51)
    assert line == [
        "mine (with the hubness correction)",
        "70.0 ± 0.0",
        *[""] * 4,
        "51.0 ± 0.0",
        "2",
    ]

    text, line = write_near_misses(
        [50], percent=80, unrelated=52, auc=0.61, located=40, located_chance=9
    )
    assert line == ["mine", "80.0", *[""] * 4, "52.0", "0.610", "40.0", "1"]
    assert "Chance is 9.0." in text


def test_the_tables_count_the_narrated_images_without_features(project):
    plan = ExperimentPlan.read("narratives")
    splits = {"train": ["1", "2"], "dev": [], "test": ["3"]}
    report = {split: {"without_features": ids} for split, ids in splits.items()}
    files.write_json(plan.data_directory / "main" / NARRATIVES_REPORT_FILE, report)
    counts = count_images_without_features(plan, next(build_jobs(plan, "trace")))
    write_results("narratives", "trace", [50], images_without_features=counts)
    project.build_table("narratives")

    text, _ = read_markdown("narratives")
    assert "without features, left out: 2 in train, 0 in dev, 1 in test.\n" in text
