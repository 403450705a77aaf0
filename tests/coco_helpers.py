"""A synthetic copy of COCO, with synthetic files of the two benchmarks."""

from naaf_spec.evaluate.benchmarks.sugarcrepe import PARTS
from naaf_spec.runtime import files
from tests.photo_helpers import make_noise_image

LETTERS = "abcdefghijkl"
TEST_IDS = [19, 13, 17, 11, 15, 18, 12, 16, 10, 14]
"""In the order of `imgid`, which is neither that of the ids nor that of the file."""
SPLIT_IDS = {"test": TEST_IDS, "val": [20, 21, 22], "restval": [30, 31, 32], "train": range(40, 46)}
SUGARCREPE_IDS = [10, 22, 31, 32]


def get_caption(coco_id, number):
    """Return a caption that no other photo has, in the words of the tiny SigLIP tokenizer."""
    return f"view of {LETTERS[coco_id // 10]} {LETTERS[coco_id % 10]} {LETTERS[number]}"


def write_photo(path, coco_id):
    path.parent.mkdir(parents=True, exist_ok=True)
    make_noise_image(coco_id).save(path)


def write_karpathy_file(path, split_ids=SPLIT_IDS):
    """Give each photo six captions, with the ids 10 × its id + 0 to 5."""
    entries = [(split, coco_id) for split, ids in split_ids.items() for coco_id in ids]
    images = [
        {
            "cocoid": coco_id,
            "imgid": index,
            "split": split,
            "sentences": [
                {"raw": get_caption(coco_id, n), "sentid": 10 * coco_id + n} for n in range(6)
            ],
        }
        for index, (split, coco_id) in enumerate(entries)
    ]
    files.write_json(path, {"images": images[::-1]})
    return path


def write_copy_2014(directory):
    for split, ids in SPLIT_IDS.items():
        name = "train2014" if split == "train" else "val2014"
        for coco_id in ids:
            write_photo(directory / name / f"COCO_{name}_{coco_id:012}.jpg", coco_id)
    return directory


def write_coco_captions(path, ids):
    annotations = [
        {"id": 10 * x + n, "image_id": x, "caption": get_caption(x, n)}
        for x in ids
        for n in range(5)
    ]
    images = [{"id": x, "file_name": f"{x:012}.jpg"} for x in ids]
    files.write_json(path, {"images": images, "annotations": annotations})
    return path


def write_sugarcrepe_part(path, pairs):
    """Write `pairs` of a COCO id, a true caption and a false one."""
    records = {
        index: {"filename": f"{coco_id:012}.jpg", "caption": true, "negative_caption": false}
        for index, (coco_id, true, false) in enumerate(pairs)
    }
    files.write_json(path, records)
    return path


def write_sugarcrepe(directory, ids=SUGARCREPE_IDS):
    for number, part in enumerate(PARTS, start=1):
        pairs = [(x, get_caption(x, 0), get_caption(x, number)) for x in ids]
        write_sugarcrepe_part(directory / f"{part}.json", pairs)
    return directory


def write_eccv_caption(directory, captions_of_photo=None, **positives):
    """Write the six files. Each of `positives`, by file stem, defaults to the original ones."""
    original = captions_of_photo or {x: [10 * x + n for n in range(5)] for x in TEST_IDS}
    inverse = {caption: [photo] for photo, ids in original.items() for caption in ids}
    for prefix in "original", "cxc", "eccv":
        for suffix, default in ("image_to_caption", original), ("caption_to_image", inverse):
            stem = f"{prefix}_{suffix}"
            files.write_json(directory / f"{stem}.json", positives.get(stem, default))
    return directory
