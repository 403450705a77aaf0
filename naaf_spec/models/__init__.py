"""The model registry: the built-in names, and `package.module:Class` for a user's model."""

import pkgutil

lazy from naaf_spec.errors import NaafError
lazy from naaf_spec.models.base import Model
lazy from naaf_spec.models.external import find_model_sources, hash_model_source, import_model_type

__all__ = ["MODELS", "find_model_sources", "get_model_type", "hash_model_source", "is_builtin"]

MODELS = {
    "naaf": "naaf_spec.models.naaf:Naaf",
    "pointing": "naaf_spec.models.pointing:Pointing",
    "position": "naaf_spec.models.position:PositionNaaf",
    "vsepp": "naaf_spec.models.baselines:Vsepp",
    "scan": "naaf_spec.models.baselines:Scan",
    "maxsim": "naaf_spec.models.baselines:MaxSim",
    "siglip": "naaf_spec.models.siglip:Siglip",
    "siglip-naaf": "naaf_spec.models.siglip:SiglipNaaf",
    "siglip-words": "naaf_spec.models.siglip_words:SiglipWords",
}


def is_builtin(name: str) -> bool:
    """Return whether `name` is registered, so that it does not choose the module to import."""
    return name in MODELS


def get_model_type(name: str) -> type[Model]:
    """Return the class of `name`, which is a key of `MODELS` or `package.module:Class`."""
    if is_builtin(name):
        model_type: type[Model] = pkgutil.resolve_name(MODELS[name])
        return model_type
    if ":" not in name:
        raise NaafError(
            f"There is no model {name!r}. Choose from: {', '.join(MODELS)}; "
            "or name your class as package.module:Class."
        )
    return import_model_type(name)
