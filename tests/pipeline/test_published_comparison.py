"""The verdict on a published figure, from synthetic result files."""

import numpy as np
import pytest

from naaf_spec.pipeline.estimate import _resolve_row_config
from naaf_spec.pipeline.published_comparison import MetricComparison, compute_prediction_interval
from naaf_spec.pipeline.replication import read_comparison, read_plan
from tests.pipeline.result_helpers import write_results

PUBLISHED_MEAN_RECALL = 507.6 / 6


def compare_recalls(recalls, **report):
    """Compare results that have the settings of params.yaml, and one value for all six recalls."""
    config = _resolve_row_config(read_plan(), "naaf", 1)
    write_results(
        "flickr30k", "naaf", recalls, {"members": [{"settings": config.as_json()}]} | report
    )
    return read_comparison(read_plan())


def test_the_interval_of_three_values():
    # Student's t for 2 degrees of freedom is 4.3027, the SD is 2, and sqrt(1 + 1 / 3) is 1.1547.
    assert compute_prediction_interval([8, 10, 12]) == pytest.approx((0.0634, 19.9366), abs=1e-3)


@pytest.mark.parametrize("seed_count", [3, 10])
def test_the_interval_covers_another_run_95_times_in_100(seed_count):
    samples = np.random.default_rng(0).normal(500, 3, (1500, seed_count + 1)).tolist()
    intervals = np.array([compute_prediction_interval(sample[1:]) for sample in samples])
    new_runs = np.array(samples)[:, 0]
    coverage = np.mean((intervals[:, 0] < new_runs) & (new_runs < intervals[:, 1]))
    assert coverage == pytest.approx(0.95, abs=0.017)  # Three standard errors.


def test_seeds_that_tie_do_not_reject_a_difference_of_one_query():
    values = [98.2] * 3
    comparison = MetricComparison(98.3, values, -0.1, compute_prediction_interval(values))
    assert comparison.verdict == "within the spread"


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("offset", "verdict", "conclusion"),
    [
        (-0.9, "within the spread", "the result reproduces"),
        (-1.1, "lower", "the result does not reproduce"),
        (1.1, "higher", "our rSum is higher"),
    ],
)
def test_the_verdict_is_against_the_single_model(offset, verdict, conclusion):
    # The SD of rSum is 1.2, so the interval is ± 5.96.
    comparison = compare_recalls([PUBLISHED_MEAN_RECALL + offset + x for x in (-0.2, 0, 0.2)])

    summary, lines = comparison.as_json(), str(comparison).splitlines()
    assert (summary["verdict"], summary["no_verdict_reasons"]) == (verdict, [])
    assert summary["metrics"]["rsum"]["difference"] == pytest.approx(6 * offset)
    assert summary["metrics"]["i2t_r1"]["verdict"] == "higher"
    assert summary["metrics"]["i2t_r10"]["verdict"] == "lower"
    assert lines[-1].startswith(f"Verdict: {conclusion}")
    assert "below 6.0 rSum" in lines[-2]
    assert "rSum 513.2 (Zhang 2022, main table), which is an ensemble of 2" in lines[2]
    [rsum_line] = (line for line in lines if line.startswith("rSum"))
    expected = f"rSum 507.6 {507.6 + 6 * offset:.1f} ± 1.2 {6 * offset:+.1f}"
    assert rsum_line.split()[:6] == expected.split()


@pytest.mark.parametrize(
    ("changes", "recalls", "report", "reason", "has_difference"),
    [
        ({}, [84, 85], {}, "at least 3 seeds, not 2", True),
        ({}, [84, 85, 86], {"images": 10}, "stand-in data (test images 10, not 1,000)", False),
        ({"note": "synthetic"}, [84, 85, 86], {}, "stand-in data (synthetic)", False),
        ({"settings.epochs": 2}, [84, 85, 86], {}, "epochs=2 (published: 20)", True),
    ],
)
def test_no_verdict(project, changes, recalls, report, reason, has_difference):
    project.set_params({f"datasets.flickr30k.{key}": value for key, value in changes.items()})

    comparison = compare_recalls(recalls, **report)

    assert {metric.verdict for metric in comparison.metrics.values()} == {"not tested"}
    assert (comparison.metrics["rsum"].difference is not None) == has_difference
    assert reason in str(comparison).splitlines()[-1]
