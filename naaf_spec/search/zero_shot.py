"""The default run, which needs no training: SigLIP with the shipped word boundaries."""

from pathlib import Path
from typing import Any

lazy import transformers

from naaf_spec.data.precomp import Dataset
from naaf_spec.data.pretrained import load_pretrained
from naaf_spec.errors import NaafError
from naaf_spec.models.siglip import Siglip, SiglipConfig
from naaf_spec.models.siglip_words import SiglipWords
from naaf_spec.models.word_boundaries import load_shipped_boundaries
from naaf_spec.runs.run import Run
from naaf_spec.text.siglip import FrozenSiglipTextTower


def create_zero_shot_run(directory: Path, dataset: Dataset | None) -> Run:
    """Write a run to `directory`, for the features of `dataset` or else for photos.

    Photos get the backbone revision and the precision that the boundaries were fitted with. For
    the features of another backbone, the model is `siglip`.
    """
    extractor = dataset.extractor if dataset else load_shipped_boundaries().extractor
    if not extractor or extractor.get("kind") != "dual":
        raise NaafError("These features are not SigLIP's. Pass --run, with a run trained on them.")
    model = SiglipWords.create_zero_shot(extractor) or _create_global_model(extractor)
    run = Run.create(directory, model, extractor=extractor, identity={})
    run.save_best(model)
    return run


def is_zero_shot_run(run: Run) -> bool:
    """Return whether `create_zero_shot_run` wrote `run`. Any other has a training identity."""
    return run.config.model in ("siglip", "siglip-words") and not run.metadata["identity"]


def _create_global_model(extractor: dict[str, Any]) -> Siglip:
    config = SiglipConfig.of_recipe("siglip", "zero-shot", {})
    tower = FrozenSiglipTextTower.from_extractor(extractor)
    backbone = load_pretrained(transformers.AutoConfig, tower.config.name, tower.config.revision)
    return Siglip(config, backbone.vision_config.hidden_size, tower)
