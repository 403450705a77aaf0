"""Identify and load a backbone from the Hub or a directory, without running its code."""

import functools
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
lazy import transformers

from naaf_spec.data.extractor_config import TowerPrecision
from naaf_spec.errors import NaafError
from naaf_spec.ops.kernels import int16
from naaf_spec.ops.kernels.gelu import gelu_tanh_
from naaf_spec.ops.kernels.linear import linear
from naaf_spec.runtime import files

# In the order in which transformers looks for them.
_WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
_CONFIG_FILES = "config.json", "preprocessor_config.json", "processor_config.json"
_SHA256 = re.compile("[0-9a-f]{64}")


class BackboneVersion(NamedTuple):
    """A backbone with the digest of its files and, if it is on the Hub, its commit."""

    backbone: str
    weights: str
    revision: str | None


def resolve_backbone(
    backbone: str, weights: str | None = None, revision: str | None = None
) -> BackboneVersion:
    """Identify `backbone` at `revision` (default: the latest), downloading its files if necessary.

    Raises:
        NaafError: If `weights` is given and is not the digest of those files.
    """
    is_local = Path(backbone).is_dir()
    if Path(backbone).is_absolute() and not is_local:
        raise NaafError(f"There is no backbone directory {backbone}.")
    if not (config_path := find_backbone_file(backbone, "config.json", revision)):
        raise ValueError("it has no config.json")
    revision = None if is_local else config_path.parent.name  # The cache has snapshots/COMMIT/.
    names = [*_CONFIG_FILES, *_list_weight_files(backbone, revision)]
    digests = {
        name: files.hash_path(path) if is_local else _hash_cached_file(path)
        for name in names
        if (path := find_backbone_file(backbone, name, revision))
    }
    digest = hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]
    if weights and digest != weights:
        raise NaafError(
            f"The weights or configuration of the backbone {backbone} have changed since the "
            f"features were extracted (digest {digest}, expected {weights}). Restore its files, "
            "or extract the features and train again."
        )
    return BackboneVersion(backbone, digest, revision)


def find_backbone_file(backbone: str, name: str, revision: str | None) -> Path | None:
    """Return the local path of the file `name` of `backbone`, or None if it has no such file."""
    path = transformers.utils.cached_file(
        backbone, name, revision=revision, _raise_exceptions_for_missing_entries=False
    )
    return Path(path) if path else None


def _list_weight_files(backbone: str, revision: str | None) -> list[str]:
    for name in _WEIGHT_FILES:
        if path := find_backbone_file(backbone, name, revision):
            is_sharded = name.endswith(".json")
            return sorted({*files.read_json(path)["weight_map"].values()}) if is_sharded else [name]
    raise ValueError(f"its {_WEIGHT_FILES[0]} is missing or cannot be downloaded")


def _hash_cached_file(path: Path) -> str:
    """Return `hash_path(path)`. The Hub's cache names a large file by its SHA-256."""
    blob_name = path.resolve().name
    return blob_name[:16] if _SHA256.fullmatch(blob_name) else files.hash_path(path)


def load_pretrained(
    loader: Any, backbone: str, revision: str | None = None, **options: object
) -> Any:
    """Call `from_pretrained` of the transformers class `loader`, with remote code disabled."""
    return loader.from_pretrained(backbone, revision=revision, trust_remote_code=False, **options)


def load_pretrained_model(loader: Any, backbone: str, revision: str | None) -> Any:
    """Load a model in float32 for inference, and refuse a checkpoint that lacks weights."""
    model, loading_info = load_pretrained(
        loader, backbone, revision, dtype=torch.float32, output_loading_info=True
    )
    # A classifier's checkpoint may lack the pooler, whose output is not used.
    if missing_keys := sorted(key for key in loading_info["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its checkpoint has no weights for {missing_keys[0]}")
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = _FastLinear
        elif type(layer).__name__ == "SiglipMLP" and layer.config.hidden_act == "gelu_pytorch_tanh":
            layer.activation_fn.act = gelu_tanh_
    return model.eval()


class _FastLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class _Int16Linear(_FastLinear):
    @functools.cached_property
    def _packed(self) -> int16.PackedLinear:
        return int16.pack_linear(self.weight, self.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        if int16.can_pack(self.weight):
            return int16.apply_linear(inputs, self._packed)
        return super().forward(inputs)


def cast_linear_layers(tower: nn.Module, precision: TowerPrecision) -> None:
    """Set the precision of the linear layers of `tower`, so that no batch casts their weights."""
    for layer in tower.modules():
        if precision == "int16" and isinstance(layer, _FastLinear):
            layer.__class__ = _Int16Linear
        elif precision == "bfloat16" and isinstance(layer, nn.Linear):
            layer.bfloat16()


def autocast_context(device: torch.device, precision: TowerPrecision) -> torch.autocast:
    """Return a context in which matrix products on `device` run at `precision`."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


@contextmanager
def wrap_load_errors(backbone: str) -> Iterator[None]:
    """Silence transformers' log, and convert any error of an unsuitable model to `NaafError`."""
    transformers_logging: Any = transformers.logging
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    tqdm_hook = transformers_logging.set_tqdm_hook(_hide_progress_bar)
    try:
        yield
    except NaafError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise NaafError(
            f"Cannot use the backbone {backbone}: {cause}. Name a vision Transformer, a "
            "convolutional network or OWL-ViT, on Hugging Face or in a directory."
        ) from None
    finally:
        transformers_logging.set_verbosity(verbosity)
        transformers_logging.set_tqdm_hook(tqdm_hook)


def _hide_progress_bar(factory: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Hide the bar for loading weights. Downloads have their own, from the Hub's client."""
    return factory(*arguments, **options | {"disable": True})
