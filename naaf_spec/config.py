"""A run's settings: one frozen, validated value with flat keys, composed of small sections."""

import dataclasses
import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from naaf_spec.errors import NaafError, format_validation_error

type Settings = Mapping[str, Any]
type Count = Annotated[int, Field(ge=1)]
type CountOrZero = Annotated[int, Field(ge=0)]
type Positive = Annotated[float, Field(gt=0)]
type NotNegative = Annotated[float, Field(ge=0)]
type Fraction = Annotated[float, Field(ge=0, le=1)]
type Rate = Annotated[float, Field(ge=0, lt=1)]
type Width = Annotated[int, Field(ge=1, le=8192)]
type Usage = Literal["train", "load", "evaluate", "search"]
"""The operation that settings are given to. All but `train` use a trained run."""

NO_OVERRIDES: Settings = frozendict()


@dataclass(frozen=True, kw_only=True)
class Section:
    """The settings of one concern. A config inherits from the sections that its model uses."""

    ARCHITECTURE: ClassVar[frozenset[str]] = frozenset()
    """The settings that the weights depend on, which `--init` therefore inherits."""
    INFERENCE: ClassVar[frozenset[str]] = frozenset()
    """The settings that may be changed when a trained run is loaded."""

    def __init_subclass__(cls) -> None:
        """Add the `ARCHITECTURE` and `INFERENCE` keys of every base class to those of `cls`."""
        for name in "ARCHITECTURE", "INFERENCE":
            setattr(cls, name, frozenset().union(*(vars(c).get(name, ()) for c in cls.__mro__)))

    def __post_init__(self) -> None:
        """Raise `ValueError` if two settings conflict. An override must call `super()`."""

    def find_ineffective_settings(self, usage: Usage = "train") -> dict[str, str]:
        """Map each key that the other settings make ineffective to the condition that does so."""
        return {}

    def get_schedule(self, step: int, steps_per_epoch: int) -> dict[str, float]:
        """Return every training value that depends on `step`, which counts from 0 over the run."""
        return {}


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings(Section):
    """The length of training, the optimizer and its learning-rate schedule."""

    epochs: CountOrZero = 20
    """Passes over the training captions. 0 saves the initial weights, such as those of `--init`."""
    batch_size: Annotated[int, Field(ge=2)] = 128
    """The number of pairs in a step, which are each other's negatives."""
    lr: Positive = 5e-4
    """Adam's learning rate."""
    schedule: Literal["steps", "cosine"] = "steps"
    """Whether the learning rate decays in steps, or along half a cosine that ends with the run."""
    decay: Fraction = 0.1
    """The factor on the learning rate at each decay, with `schedule=steps`."""
    decay_every: Count = 10
    """The number of epochs between decays, with `schedule=steps`."""
    warmup: NotNegative = 0.0
    """The number of epochs over which the learning rate rises from 0."""
    weight_decay: NotNegative = 0.0
    """The decoupled weight decay, as in AdamW."""
    clip: Positive = 2.0
    """The maximum norm of the whole gradient."""
    early_stopping_epochs: CountOrZero = 0
    """Training stops after this many epochs without a higher dev rSum. 0 disables that."""

    def find_ineffective_settings(self, usage: Usage = "train") -> dict[str, str]:
        conditions = super().find_ineffective_settings(usage)
        if self.schedule == "cosine":
            conditions |= dict.fromkeys(("decay", "decay_every"), "with schedule=cosine")
        elif self.decay == 1:
            conditions["decay_every"] = "with decay=1"
        return conditions

    def get_learning_rate(self, step: int, steps_per_epoch: int) -> float:
        """Return the learning rate of `step`, which counts from 0 over the run."""
        ramp = min(1.0, (step + 1) / (self.warmup * steps_per_epoch)) if self.warmup else 1.0
        if self.schedule == "cosine":
            angle = math.pi / 2 * step / steps_per_epoch / self.epochs
            return self.lr * ramp * math.cos(angle) ** 2
        return self.lr * ramp * self.decay ** (step // steps_per_epoch // self.decay_every)

    def get_schedule(self, step: int, steps_per_epoch: int) -> dict[str, float]:
        learning_rate = self.get_learning_rate(step, steps_per_epoch)
        return super().get_schedule(step, steps_per_epoch) | {"lr": learning_rate}


@dataclass(frozen=True, kw_only=True)
class HubnessSettings(Section):
    """The hubness correction (O4)."""

    INFERENCE = frozenset({"hubs"})

    hubs: Fraction = 0.0
    """η in O4, the weight of the hubness correction. Above 0, the run stores a bank of encoded
    training items."""
    bank_images: Count = 2000
    """The maximum number of training images in the bank."""
    bank_captions: Count = 2500
    """The maximum number of training captions in the bank."""

    def find_ineffective_settings(self, usage: Usage = "train") -> dict[str, str]:
        conditions = super().find_ineffective_settings(usage)
        if not self.hubs:
            conditions |= dict.fromkeys(("bank_images", "bank_captions"), "with hubs=0")
        return conditions


@dataclass(frozen=True, kw_only=True)
class Config(HubnessSettings, OptimizerSettings):
    """The settings of every model. A model's config adds its sections and recipes."""

    __pydantic_config__ = ConfigDict(allow_inf_nan=False)

    RECIPES: ClassVar[Mapping[str, Settings]] = {"default": {}}
    """Named sets of settings. The first is the default."""
    STORED_ONLY: ClassVar[frozenset[str]] = frozenset()
    """Keys that stored runs or results of the model may hold, although it has no such setting."""
    INFERENCE = frozenset({"dev_captions"})

    model: str
    recipe: str
    seed: Annotated[int, Field(ge=0, lt=1 << 63)] = 0
    """The seed of the initial weights, the data order and every random draw."""
    dev_captions: CountOrZero = 5000
    """The number of dev captions to evaluate. Published dev results use 5,000. 0 is all."""

    @classmethod
    def of_recipe(
        cls,
        model: str,
        recipe: str | None,
        settings: Settings,
        inherited: Settings = NO_OVERRIDES,
    ) -> Self:
        """Build the config of a new run.

        Args:
            model: The model's name, as `--model` takes it.
            recipe: A key of `RECIPES`, or None for the first.
            settings: The user's settings, which may be strings. An ineffective one is refused.
            inherited: Settings from the run of `--init`. They apply between the other two.
        """
        if fixed := sorted({"model", "recipe"} & settings.keys()):
            raise NaafError(f"Choose the {fixed[0]} with --{fixed[0]}, not as a setting.")
        cls._check_keys(settings, model)
        config = cls._apply_recipe(model, recipe, {**inherited, **settings})
        config._check_effective(settings, "train")
        return config

    @classmethod
    def parse(cls, settings: Settings) -> Self:
        """Validate stored settings. Ineffective ones are accepted, and absent ones default."""
        values = {key: value for key, value in settings.items() if key not in cls.STORED_ONLY}
        cls._check_keys(values, values.get("model"))
        try:
            return TypeAdapter(cls).validate_python(values)
        except ValidationError as error:
            raise NaafError(format_validation_error(error, show_value=True)) from None

    @classmethod
    def select_effective(cls, recipe: str | None, settings: Settings) -> dict[str, Any]:
        """Return the entries of `settings` that have an effect on a run of `recipe`."""
        config = cls._apply_recipe("this model", recipe, settings)
        effective = config.get_effective_settings()
        return {key: value for key, value in settings.items() if key in effective}

    @classmethod
    def get_setting_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    def with_overrides(self, settings: Settings, usage: Usage = "load") -> Self:
        """Return a trained run's config with the user's inference `settings` applied."""
        self._check_keys(settings, self.model)
        if fixed := sorted(settings.keys() - self.INFERENCE):
            changeable = ", ".join(sorted(self.INFERENCE))
            raise NaafError(f"{fixed[0]} is fixed by training. These can change: {changeable}.")
        config = self.parse({**self.as_json(), **settings})
        config._check_effective(settings, usage)
        return config

    def as_json(self) -> dict[str, Any]:
        items = dataclasses.asdict(self).items()
        return {key: value.as_posix() if isinstance(value, Path) else value for key, value in items}

    def find_ineffective_settings(self, usage: Usage = "train") -> dict[str, str]:
        conditions = super().find_ineffective_settings(usage)
        if usage == "search":
            conditions["dev_captions"] = "in search"
        return conditions

    @property
    def uses_training_images(self) -> bool:
        """Whether training images reach the weights or the hubness bank."""
        return bool(self.epochs or self.hubs)

    def check_features(self, settings: Settings, extractor: Settings | None) -> None:
        """Refuse the user's `settings` that have no effect on the features of `extractor`."""

    def get_effective_settings(self) -> dict[str, Any]:
        """Return the settings that determine the result of training."""
        ineffective = self.find_ineffective_settings()
        return {key: value for key, value in vars(self).items() if key not in ineffective}

    def get_input_files(self) -> dict[str, Path]:
        """Return the settings that are paths. A run identifies those files by their content."""
        return {key: value for key, value in vars(self).items() if isinstance(value, Path)}

    def get_package_files(self) -> list[Path]:
        """Return the files of this package that a new run copies. They count as its inputs."""
        return []

    def has_same_schedule(self, other: Config, step_count: int, steps_per_epoch: int) -> bool:
        """Return whether `other` schedules the same values for the first `step_count` steps."""
        return all(
            self.get_schedule(step, steps_per_epoch) == other.get_schedule(step, steps_per_epoch)
            for step in reversed(range(step_count))
        )

    @classmethod
    def _apply_recipe(cls, model: str, recipe: str | None, settings: Settings) -> Self:
        recipe = next(iter(cls.RECIPES)) if recipe is None else recipe
        if recipe not in cls.RECIPES:
            raise NaafError(
                f"{model} has no recipe {recipe!r}. Choose from: {', '.join(cls.RECIPES)}."
            )
        return cls.parse({**cls.RECIPES[recipe], **settings, "model": model, "recipe": recipe})

    @classmethod
    def _check_keys(cls, settings: Settings, model: str | None) -> None:
        names = cls.get_setting_names()
        for key in settings:
            if key in cls.STORED_ONLY:
                raise NaafError(f"{key} has no effect on the model {model}. Remove it.")
            if key not in names:
                similar = difflib.get_close_matches(key, names, 1)
                hint = f"There are: {', '.join(sorted(set(names) - {'model', 'recipe'}))}."
                hint = f"Did you mean {similar[0]}?" if similar else hint
                raise NaafError(f"There is no setting {key!r}. {hint}")

    def _check_effective(self, settings: Settings, usage: Usage) -> None:
        """Refuse ineffective `settings`, except one that disables what is off by default."""
        conditions = self.find_ineffective_settings(usage)
        for key in filter(conditions.__contains__, settings):
            value = getattr(self, key)
            if not (value or getattr(type(self), key)):
                continue
            raise NaafError(
                f"{key}={settings[key]} has no effect {conditions[key]}. Remove the setting {key}."
            )
