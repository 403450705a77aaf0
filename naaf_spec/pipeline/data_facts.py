"""Facts about the data behind a result. It stores them, because the tables do not read data."""

from collections import Counter
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from naaf_spec.data.layout import NARRATIVES_REPORT_FILE, SplitFile
from naaf_spec.errors import NaafError
from naaf_spec.pipeline.commands import Job
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.runtime import files
lazy from naaf_spec.extract.coco import parse_coco_id, read_named_ids

TRAINING_SPLITS = ("train", "dev")
PAPER_TRAINING_PHOTO_COUNT = 113_287


class CocoPhotos(BaseModel):
    """The COCO photos that trained a run or selected its epoch."""

    counts: dict[str, dict[str, int]]
    """For train and dev, the number of photos from each directory of the copy."""
    disjoint_from: list[str]
    """The sets that were checked to share no COCO id with them."""

    def describe(self) -> str:
        splits = (
            f"{split} has {' and '.join(f'{n:,} from {name}' for name, n in counts.items())}"
            for split, counts in self.counts.items()
        )
        return (
            f"{'; '.join(splits)}. By COCO id, none is in {' or '.join(self.disjoint_from)}. "
            "A trained row is not comparable with the NAAF paper's COCO results, which use "
            f"detector features of {PAPER_TRAINING_PHOTO_COUNT:,} training photos"
        )


def audit_coco_photos(plan: ExperimentPlan, job: Job) -> CocoPhotos | None:
    """Count the training photos of features from `naaf coco`, and refuse any that is tested on."""
    kind = plan.get_experiment(plan.get_lineage(job.key)[-1]).features
    if not (plan.dataset.features[kind].command or "").startswith("coco "):
        return None
    directory = plan.data_directory / kind
    names = {split: _read_file_names(directory, split) for split in TRAINING_SPLITS}
    test_ids = {"the test split": {parse_coco_id(x) for x in _read_file_names(directory, "test")}}
    if plan.has_input("sugarcrepe"):
        test_ids["SugarCrepe"] = {*read_named_ids([plan.raw_directory / "sugarcrepe"])}
    for split, split_names in names.items():
        for description, ids in test_ids.items():
            if shared := [name for name in split_names if parse_coco_id(name) in ids]:
                raise NaafError(
                    f"{len(shared):,} photos of the split {split} of {directory}, such as "
                    f"{shared[0]}, are in {description}. Check its `coco` command in params.yaml."
                )
    counts = {
        split: Counter(PurePosixPath(x).parent.name or "the root directory" for x in split_names)
        for split, split_names in names.items()
    }
    return CocoPhotos.model_validate({"counts": counts, "disjoint_from": list(test_ids)})


def count_images_without_features(plan: ExperimentPlan, job: Job) -> dict[str, int]:
    """Count by split the narrated images that `naaf narratives` left out of the row's data."""
    trained_key, test_split = (
        plan.get_lineage(job.key)[-1],
        plan.get_test_split(job.key, job.protocol),
    )
    counts = {}
    for key, split in [*((trained_key, x) for x in TRAINING_SPLITS), (job.key, test_split)]:
        directory, _ = plan.get_feature_inputs(plan.get_experiment(key).features)
        path = directory / NARRATIVES_REPORT_FILE
        if path.exists() and (report := files.read_json(path).get(split)):
            counts[split] = len(report["without_features"])
    return counts


def _read_file_names(directory: Path, split: str) -> list[str]:
    names: list[str] = files.read_json(SplitFile.FILE_NAMES.get_path(directory, split))
    return names
