"""Pretrained networks that turn photos into regions: a grid of cells, or a detector's boxes.

extractor = load_extractor(settings)  # the "extractor" entry of an extraction.json
features, boxes = extractor([open_photo(path) for path in paths])
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, nms

from naaf_spec.data.extractor_config import GRID_SIDE, REGION_COUNT, ExtractorConfig
from naaf_spec.data.photos import Thumbnail, make_thumbnail, open_thumbnail
from naaf_spec.data.preprocessing import PixelNormalizer, infer_preprocessing
from naaf_spec.data.pretrained import (
    autocast_context,
    cast_linear_layers,
    load_pretrained,
    load_pretrained_model,
    resolve_backbone,
    wrap_load_errors,
)
from naaf_spec.errors import NaafError
from naaf_spec.runtime.device import disable_cudnn_tf32, select_device

# Of two boxes whose intersection over union exceeds this, the lower-scoring one is a duplicate.
NMS_IOU_THRESHOLD = 0.5
# A box's score is its highest logit for these prompts, which are the same for every photo.
DETECTOR_PROMPTS = [
    *("object", "person", "face", "hair", "hand", "clothing", "hat", "shoe", "bag", "animal"),
    *("bird", "vehicle", "bicycle", "boat", "furniture", "appliance", "device", "tool"),
    *("container", "food", "toy", "ball", "sports equipment", "musical instrument", "sign"),
    *("building", "wall", "window", "fence", "road", "floor", "plant", "tree", "grass", "rock"),
    *("sand", "snow", "water", "mountain", "sky"),
]
# A class token and a few registers may precede the patch tokens.
_MAX_EXTRA_TOKENS = 8
_DETECTOR_PATCHES_PER_SIDE = 12
_CONVOLUTIONAL_STRIDE = 32
_MAX_GRID_INPUT_SIZE = 224
# For SigLIP and OWL-ViT, a larger batch's activations leave the CPU's cache and cause page faults.
_PHOTOS_PER_THREAD = 4


class Extractor(ABC):
    """A callable that maps a batch of photos to their region features and boxes."""

    tower: Any

    def __init__(self, settings: ExtractorConfig, device: torch.device) -> None:
        self.settings, self.device = settings, device
        processor = load_pretrained(
            transformers.AutoImageProcessor, settings.backbone, settings.revision
        )
        self.normalize_pixels = PixelNormalizer(
            processor, device, custom_rescale=settings.custom_rescale
        )

    def read_photo(self, path: Path) -> Thumbnail:
        """Decode the photo at `path` to the input size, with the backbone's resize filter."""
        return open_thumbnail(path, self.settings.size, self.settings.resample)

    @torch.inference_mode()
    def __call__(
        self, photos: Sequence[Image.Image | Thumbnail]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return features (photo, region, d) and boxes (photo, region, 4).

        A box is x1, y1, x2, y2 in pixels of the photo. A `Thumbnail` must come from `read_photo`.
        """
        size, resample = self.settings.size, self.settings.resample
        thumbnails = [
            photo if isinstance(photo, Thumbnail) else make_thumbnail(photo, size, resample)
            for photo in photos
        ]
        pixels = self.normalize_pixels(np.stack([thumbnail.pixels for thumbnail in thumbnails]))
        features, boxes = self._compute_regions(pixels)
        if not features.isfinite().all():
            raise NaafError(f"The backbone {self.settings.backbone} gave NaN or infinite features.")
        box_scales = np.array([thumbnail.size * 2 for thumbnail in thumbnails])[:, None]
        pixel_boxes = (boxes.cpu().numpy() * box_scales).astype(np.float32)
        return features.contiguous().cpu().numpy(), pixel_boxes

    def _set_tower(self, tower: torch.nn.Module) -> None:
        self.tower = tower.to(self.device)
        cast_linear_layers(tower, self.settings.precision)

    def _compute_hidden_state(self, pixels: Tensor) -> Tensor:
        """Return the tower's last hidden state in float32."""
        parameters = inspect.signature(self.tower.forward).parameters
        options = {key: True for key in parameters if key == "interpolate_pos_encoding"}
        with autocast_context(self.device, self.settings.precision), disable_cudnn_tf32():
            hidden_state: Tensor = self.tower(pixel_values=pixels, **options).last_hidden_state
        return hidden_state.float()

    def _compute_hidden_state_in_batches(self, pixels: Tensor) -> Tensor:
        batch_size = _PHOTOS_PER_THREAD * torch.get_num_threads() if pixels.is_cpu else len(pixels)
        return torch.cat([self._compute_hidden_state(x) for x in pixels.split(batch_size)])

    @abstractmethod
    def _compute_regions(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return features in float32, and boxes as fractions of the photo."""


class GridExtractor(Extractor):
    """A vision Transformer's patches, or a convolutional network's last map, pooled to cells."""

    def __init__(self, settings: ExtractorConfig, device: torch.device) -> None:
        super().__init__(settings, device)
        model = load_pretrained_model(transformers.AutoModel, settings.backbone, settings.revision)
        self._set_tower(getattr(model, "vision_model", model))

    def _compute_regions(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        grid_side = self.settings.grid
        feature_map = self._compute_hidden_state(pixels)
        if feature_map.ndim == 3:
            side = self.settings.size // getattr(self.tower.config, "patch_size", 1)
            if not 0 <= feature_map.shape[1] - side**2 <= _MAX_EXTRA_TOKENS:
                raise ValueError("it does not return one vector for each patch of the photo")
            patches = feature_map[:, -(side**2) :].transpose(1, 2)
            feature_map = torch.unflatten(patches, 2, (side, side))
        if feature_map.ndim != 4 or feature_map.shape[2] != feature_map.shape[3]:
            raise ValueError("its output is not a square feature map")
        features = F.adaptive_avg_pool2d(feature_map, grid_side).flatten(2).transpose(1, 2)
        return features, _build_cell_boxes(grid_side)


class SiglipExtractor(GridExtractor):
    """SigLIP's embedding of the whole photo, then of each cell, all in the space of its texts.

    A cell's embedding is SigLIP's pooling head applied to the patches of that cell alone.
    """

    def _compute_regions(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        patches = self._compute_hidden_state_in_batches(pixels)
        grid_side = self.settings.grid
        photo_count, _, dimension = patches.shape
        cell_side = self.settings.size // self.tower.config.patch_size // grid_side
        cells = patches.view(photo_count, grid_side, cell_side, grid_side, cell_side, dimension)
        cells = cells.transpose(2, 3).reshape(-1, cell_side**2, dimension)
        with autocast_context(self.device, self.settings.precision):
            global_features = self.tower.head(patches)[:, None]
            cell_features = self.tower.head(cells).view(photo_count, -1, dimension)
        boxes = torch.cat([_build_cell_boxes(1), _build_cell_boxes(grid_side)], 1)
        return torch.cat([global_features, cell_features], 1).float(), boxes


def _build_cell_boxes(grid_side: int) -> Tensor:
    y, x = np.divmod(np.arange(grid_side**2), grid_side)
    return torch.from_numpy(np.stack([x, y, x + 1, y + 1], axis=1)[None] / grid_side)


class DetectorExtractor(Extractor):
    """OWL-ViT's highest-scoring boxes. A box's feature is its class embedding."""

    def __init__(self, settings: ExtractorConfig, device: torch.device) -> None:
        super().__init__(settings, device)
        source = settings.backbone, settings.revision
        self.model = load_pretrained_model(transformers.OwlViTForObjectDetection, *source)
        tokenizer = load_pretrained(transformers.AutoTokenizer, *source)
        with torch.no_grad():
            prompts = tokenizer(DETECTOR_PROMPTS, padding=True, return_tensors="pt")
            text_output = self.model.owlvit.get_text_features(**prompts)
            self.prompt_embeddings = text_output.pooler_output.to(device)
        del self.model.owlvit.text_model
        self._set_tower(self.model.to(device).owlvit.vision_model)

    def _compute_regions(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.tower.post_layernorm(self._compute_hidden_state_in_batches(pixels))
        patches = self.model.layer_norm(tokens[:, 1:] * tokens[:, :1])
        feature_map = patches.unflatten(1, (self.settings.size // self.tower.config.patch_size, -1))
        center_boxes = self.model.box_predictor(patches, feature_map, interpolate_pos_encoding=True)
        boxes = box_convert(center_boxes, "cxcywh", "xyxy").clamp(0, 1)
        logits, features = self.model.class_predictor(patches, self.prompt_embeddings[None])
        order = torch.stack(list(map(rank_boxes, boxes, logits.amax(-1), strict=True)))
        selected = order[:, : self.settings.regions, None]
        features = F.rms_norm(features.take_along_dim(selected, 1), features.shape[-1:])
        return features, boxes.take_along_dim(selected, 1)


def rank_boxes(boxes: Tensor, scores: Tensor) -> Tensor:
    """Return box indices by descending score, with the suppressed duplicates after all others."""
    distinct: Tensor = nms(boxes, scores, NMS_IOU_THRESHOLD)
    order = scores.argsort(descending=True, stable=True)
    return torch.cat([distinct, order[~torch.isin(order, distinct)]])


_EXTRACTOR_TYPES: Mapping[str, type[Extractor]] = frozendict(
    grid=GridExtractor, dual=SiglipExtractor, detector=DetectorExtractor
)


def infer_extractor_settings(backbone: str, precision: str = "float32") -> dict[str, Any]:
    """Return the `ExtractorConfig` fields for `backbone`, a name on the Hub or a directory."""
    with wrap_load_errors(backbone):
        geometry = _infer_geometry(load_pretrained(transformers.AutoConfig, backbone))
        version = resolve_backbone(backbone)
        processor = load_pretrained(transformers.AutoImageProcessor, backbone, version.revision)
        preprocessing = infer_preprocessing(processor)
    return {**version._asdict(), **geometry, **preprocessing, "precision": precision}


def _infer_geometry(config: Any) -> dict[str, Any]:
    """Return the extractor kind, the input size and the region layout for a model `config`."""
    vision = getattr(config, "vision_config", config)
    if not hasattr(vision, "num_channels") or hasattr(vision, "mask_ratio"):
        raise ValueError(f"a {config.model_type} model gives no feature map of a photo")
    if config.model_type == "owlvit":
        size = _DETECTOR_PATCHES_PER_SIDE * vision.patch_size
        return {"kind": "detector", "size": size, "regions": REGION_COUNT}
    if config.model_type == "siglip":
        patches_per_side = vision.image_size // vision.patch_size
        grid_side = max(n for n in range(1, GRID_SIDE + 3) if patches_per_side % n == 0)
        return {"kind": "dual", "size": vision.image_size, "grid": grid_side}
    # The size is a multiple of `step`, so that each cell contains whole patches.
    patch_size = getattr(vision, "patch_size", None)
    is_hierarchical = patch_size is None or hasattr(vision, "depths")
    step = GRID_SIDE * (_CONVOLUTIONAL_STRIDE if is_hierarchical else vision.patch_size)
    max_size = min(getattr(vision, "image_size", _MAX_GRID_INPUT_SIZE), _MAX_GRID_INPUT_SIZE)
    return {"kind": "grid", "size": step * max(1, max_size // step), "grid": GRID_SIDE}


def pin_extractor_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Add the backbone's present `weights` and `revision` to `settings`, unless they have them."""
    if settings.get("weights"):
        return dict(settings)
    with wrap_load_errors(backbone := ExtractorConfig.from_settings(settings).backbone):
        return {**settings, **resolve_backbone(backbone)._asdict()}


def load_extractor(settings: Mapping[str, Any], device: str | None = None) -> Extractor:
    """Build the extractor that `infer_extractor_settings` or an extraction.json describes.

    Raises:
        NaafError: If the backbone is unsuitable, or its weights are not the recorded ones.
    """
    config, selected_device = ExtractorConfig.from_settings(settings), select_device(device)
    with wrap_load_errors(config.backbone):
        version = resolve_backbone(config.backbone, config.weights, config.revision)
        config = config.model_copy(update=version._asdict())
        extractor = _EXTRACTOR_TYPES[config.kind](config, selected_device)
        extractor([Image.new("RGB", (1, 1))])  # An unsuitable output shape raises here.
    return extractor
