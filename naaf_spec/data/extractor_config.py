"""The extractor settings that features, runs and indexes store, and their compatibility."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import pydantic

from naaf_spec.data.photos import ResampleFilter
from naaf_spec.errors import NaafError, format_validation_error

type TowerPrecision = Literal["float32", "bfloat16", "int16"]
"""`int16` applies to linear layers on an x86 CPU, and is float32 on any other device."""

GRID_SIDE = 6
REGION_COUNT = 36


class ExtractorConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """Everything that determines the features of a photo.

    The defaults of the last four fields describe the records of version 0.1.0, which lack them.
    """

    backbone: str
    """A model name on the Hugging Face Hub, or a directory."""
    kind: Literal["grid", "dual", "detector"]
    size: int = pydantic.Field(gt=0, le=4096)
    """The side of the square input, in pixels."""
    grid: int = pydantic.Field(default=GRID_SIDE, gt=0, le=32)
    """The number of cells along each side."""
    regions: int = pydantic.Field(default=REGION_COUNT, gt=0)
    """The number of boxes that a detector returns."""
    precision: TowerPrecision
    weights: str | None = None
    """The digest of the backbone's weights, configuration and image processor."""
    revision: str | None = None
    """The commit on the Hub."""
    resample: ResampleFilter = "bicubic"
    """The filter with which photos are resized."""
    custom_rescale: bool = False
    """Whether the image processor computes something other than (x / 255 - mean) / std."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Validate stored `settings`."""
        try:
            return cls.model_validate(settings)
        except pydantic.ValidationError as error:
            cause = format_validation_error(error)
            raise NaafError(f"The extractor's settings are damaged: {cause}") from None


def describe_extractor_mismatch(
    first: Mapping[str, Any] | None, second: Mapping[str, Any] | None
) -> str:
    """List the settings in which two extractors differ. Return "" if their features are compatible.

    Backbones are compared by their weights if both records have a digest, and otherwise by name.
    None stands for features of unknown origin, which are compatible with any extractor.

    Examples:
        >>> describe_extractor_mismatch({"backbone": "a"}, {"backbone": "a", "weights": "1f"})
        ''
        >>> describe_extractor_mismatch({"backbone": "a"}, {"backbone": "a", "resample": "box"})
        'resample: bicubic and box'
    """
    if not first or not second:
        return ""
    ignored_keys = {"revision", "weights"}
    if first.get("weights") and second.get("weights"):
        has_same_weights = first["weights"] == second["weights"]
        ignored_keys = {"revision", "backbone"} if has_same_weights else {"revision"}
    fields = ExtractorConfig.model_fields.items()
    defaults = {key: field.default for key, field in fields if not field.is_required()}
    first, second = {**defaults, **first}, {**defaults, **second}
    return "; ".join(
        f"{key}: {first.get(key)} and {second.get(key)}"
        for key in {**first, **second}
        if key not in ignored_keys and first.get(key) != second.get(key)
    )
