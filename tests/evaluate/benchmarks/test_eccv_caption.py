"""ECCV Caption's metrics, on synthetic annotations whose values are computed by hand."""

import numpy as np
import pytest

from naaf_spec.errors import NaafError
from naaf_spec.evaluate.benchmarks.eccv_caption import EccvCaption
from tests.coco_helpers import write_coco_captions, write_eccv_caption

CAPTIONS_OF_PHOTO = {3: [30, 31], 1: [10, 11], 2: [20, 21]}
SCORES = np.array(
    [
        # The captions are 30, 31, 10, 11, 20 and 21.
        [9, 1, 8, 7, 2, 3],  # photo 3
        [4, 5, 6, 0, 9, 1],  # photo 1
        [5, 4, 7, 8, 3, 9],  # photo 2
    ],
    np.float32,
)


def read_benchmark(directory, **positives):
    write_eccv_caption(directory, CAPTIONS_OF_PHOTO, **positives)
    return EccvCaption(directory, write_coco_captions(directory / "captions.json", [1, 2, 3]))


def test_the_metrics_of_each_set_of_positives(tmp_path):
    benchmark = read_benchmark(
        tmp_path,
        # The caption 99 is not in the test split, and counts towards R alone.
        eccv_image_to_caption={3: [30, 31, 11], 1: [10, 31, 99]},
        eccv_caption_to_image={10: [1, 2]},
        cxc_caption_to_image={20: [2, 1], 31: [3]},
    )
    metrics = benchmark.compute_metrics(SCORES)

    # The top three of photo 3 are +, -, +, and those of photo 1 are -, +, +.
    average_precisions = (1 + 2 / 3) / 3, (1 / 2 + 2 / 3) / 3
    assert metrics["eccv"]["i2t"] == pytest.approx(
        {"map_at_r": 50 * sum(average_precisions), "r_precision": 200 / 3, "r1": 50}
    )
    # The top two of caption 10 are -, +.
    assert metrics["eccv"]["t2i"] == {"map_at_r": 25, "r_precision": 50, "r1": 0}
    assert metrics["cxc"]["t2i"] == {"r1": 50, "r5": 100, "r10": 100}
    assert metrics["coco"]["i2t"]["r1"] == pytest.approx(200 / 3)
    assert metrics["coco"]["t2i"]["r1"] == pytest.approx(100 / 3)


@pytest.mark.parametrize(
    ("positives", "message"),
    [({7: [30]}, "the query 7"), ({3: [99]}, "the query 3"), ([3], "is not a file of ECCV")],
)
def test_annotations_that_do_not_fit_are_refused(tmp_path, positives, message):
    with pytest.raises(NaafError, match=f"cxc_image_to_caption.json:? {message}"):
        read_benchmark(tmp_path, cxc_image_to_caption=positives)
