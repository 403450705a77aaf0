"""Reading params.yaml, and deciding which rows can run."""

import pytest

from naaf_spec.errors import NaafError
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.pipeline.published import read_published_rows
from tests.pipeline.conftest import PARAMS

TOY_TABLES = PARAMS["datasets"]["toy"]["tables"]
CHILD = {"row": "child", "table": "main", "features": "main"}


def test_every_published_ablation_has_a_row(project):
    experiments = ExperimentPlan.read().params.experiments.values()
    ablations = [row for row in read_published_rows() if row.table == "ablation"]

    assert len(ablations) == 9
    for row in ablations:
        assert sum(map(row.matches, experiments)) == 1, row.name


def test_every_table_has_a_title(project):
    params = ExperimentPlan.read().params

    assert params.titles.keys() == {experiment.table for experiment in params.experiments.values()}


def test_every_published_result_on_narratives_has_a_row_in_the_same_table(project):
    plan = ExperimentPlan.read("narratives")
    planned = {
        (protocol, plan.get_experiment(key).table, plan.get_experiment(key).row)
        for protocol, keys in plan.get_keys_by_protocol().items()
        for key in keys
    }
    rows = read_published_rows()
    published = {(row.test, row.table, row.name) for row in rows if row.test.endswith("narratives")}

    # Our copy of the paper does not show which of these two rows is which.
    assert {name[-3:] for _, _, name in published - planned} == {"(a)", "(b)"}
    assert {name for *_, name in planned - published} == {
        "no word positions",
        "no region locations",
    }
    assert plan.get_skip_reason("naaf") == "is in no table of this dataset"


def test_the_skip_reason_names_the_missing_requirement(project):
    project.set_params(
        {"datasets.toy.seeds": [1], "experiments.child": CHILD | {"from": "no-glove"}}
    )
    plan = ExperimentPlan.read("toy")

    assert plan.get_skip_reason("naaf") is None
    assert plan.get_skip_reason("ensemble") == "needs 2 seeds"
    assert (
        plan.get_skip_reason("no-glove")
        == plan.get_skip_reason("child")
        == "needs GloVe in the other rows"
    )
    assert plan.get_skip_reason("detector") == "needs detector features"
    assert ExperimentPlan.read("flickr30k").get_skip_reason("no-glove") is None
    assert ExperimentPlan.read("coco").get_skip_reason("listening") == "needs traces"


def test_an_optional_input_enables_its_rows_once_it_is_fetched(project, tmp_path):
    (tmp_path / "vectors.txt").write_text("a 1\n")
    project.set_params(
        {"datasets.toy.optional": ["glove"], "datasets.toy.tables": [*TOY_TABLES, "glove"]}
    )
    assert project.run_stage("fetch", "toy") == 0
    assert ExperimentPlan.read("toy").get_skip_reason("glove") == "needs GloVe"

    project.set_params({"copies.glove": str(tmp_path / "vectors.txt")})
    assert project.run_stage("fetch", "toy") == 0
    assert ExperimentPlan.read("toy").get_skip_reason("glove") is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dataset": "flickr"}, "no dataset 'flickr'. It has toy, flickr8k"),
        ({"datasets.toy.seeds": [1, 1]}, "datasets.toy.seeds: a seed is listed twice"),
        ({"experiments.paper.row": "NAAF"}, "two rows named 'NAAF' for toy"),
        ({"experiments.naaf.from": "paper"}, "experiments.naaf.from must be one of vocabulary"),
        ({"experiments.naaf.trian": {}}, "experiments.naaf.trian: Extra inputs"),
        ({"experiments.naaf.train.seed": 4}, "seeds are set by"),
        ({"experiments.naaf.features": "other"}, "experiments.naaf.features is not listed"),
        ({"experiments.paper.baseline": "nafa"}, "experiments.paper.baseline is not a key"),
        ({"experiments.paper.inverse": "nafa"}, "experiments.paper.inverse is not a key"),
        ({"experiments.paper.table": "mian"}, "experiments.paper.table is in no dataset's"),
        ({"experiments.a b": CHILD | {"from": "naaf"}}, "experiments.a b"),
    ],
)
def test_an_error_in_params_names_its_key(project, changes, message):
    project.set_params(changes)

    with pytest.raises(NaafError, match=message):
        ExperimentPlan.read()
