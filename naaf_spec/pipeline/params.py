"""The schema of `params.yaml`."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from naaf_spec.errors import NaafError, format_validation_error
from naaf_spec.evaluate.benchmarks import BENCHMARK_NAMES, BenchmarkName
from naaf_spec.runtime import files

PARAMS_FILE = Path("params.yaml")
VOCABULARY = "vocabulary"
"""The value of `from` for an experiment that starts from random weights."""
RAW = "raw"
"""The value of `from` for features that are made from the raw inputs."""
DEFAULT_BASELINE = "naaf"

type Settings = dict[str, bool | int | float | str | None]
# Keys become directory names, and DVC puts the key of the dataset into shell commands.
type Key = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]*$")]


def _check_distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is listed twice")
    return seeds


type Seeds = Annotated[list[int], Field(min_length=1), AfterValidator(_check_distinct)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class EvalProtocol(_Section):
    """A test split and its number of folds. Its key fills the `dataset` column of the tables."""

    split: str
    folds: int = Field(default=1, ge=1)
    title: str = ""


class FeatureConfig(_Section):
    """How one dataset makes one kind of features.

    It runs a `naaf` `command`, makes a `link` to each file of some inputs, or links the files of a
    subdirectory `within` the directory of the parent kind.
    """

    command: str | None = None
    link: list[Key] = []
    within: str | None = None
    needs: list[str] = []
    note: str = ""
    tests: dict[Key, EvalProtocol] | None = None

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if sum(map(bool, (self.command, self.link, self.within))) != 1:
            raise ValueError("give one of `command`, `link` and `within`")
        return self


class FeatureKindConfig(_Section):
    """A kind of features, and the kind that it is made from.

    A kind with a `setting`, such as `traces`, is not a precomp directory. Its rows use the
    features of the parent kind, and get its directory as the value of that setting.
    """

    parent: Key = Field(alias="from")
    setting: str | None = None


class BenchmarkInputs(_Section):
    """The inputs behind the options of `naaf benchmark`. `photos` defaults to a row's features."""

    annotations: Key
    photos: Key | None = None
    captions: Key | None = None

    def get_options(self) -> dict[str, str]:
        return self.model_dump(exclude_none=True)


class DatasetConfig(_Section):
    """One entry of `datasets`. The keys without a default are parameters of the `data` stage."""

    inputs: list[Key]
    optional: list[Key]
    offers: list[str]
    features: dict[Key, FeatureConfig]
    title: str = ""
    """The name of the dataset in the tables of the benchmarks."""
    tables: list[Key] = ["main"]
    rows: dict[Key, list[Key]] = {}
    """For a table that does not list all of its experiments, those that it lists."""
    near_misses: bool = True
    """Whether the experiments with `near_misses` measure them."""
    benchmarks: dict[BenchmarkName, BenchmarkInputs] = {}
    show_resources: bool = False
    """Whether the tables give the time and memory of each evaluation."""
    seeds: Seeds = [1]
    settings: Settings = {}
    models: dict[str, Settings] = {}
    tests: dict[Key, EvalProtocol] = Field(min_length=1)
    note: str = ""


class Experiment(_Section):
    """One row of the tables.

    With `train` it has one run for each seed, from random weights or from those of `parent`.
    With `command` it has the one run that the command writes. With neither it evaluates the runs
    of `parent`.
    """

    row: str
    table: Key
    published: str | None = None
    baseline: Key = DEFAULT_BASELINE
    inverse: Key | None = None
    """For an ablation, the experiment that adds the component where the baseline lacks it."""
    note: str = ""
    needs: list[str] = []
    features: Key
    parent: Key = Field(alias="from")
    train: Settings | None = None
    train_on: dict[Key, Settings] = {}
    seeds_on: dict[Key, Seeds] = {}
    command: str | None = None
    members: list[Settings] = Field(default=[{}], min_length=1)
    near_misses: bool = False
    benchmarks: list[BenchmarkName] = []

    @property
    def has_runs(self) -> bool:
        return self.train is not None or self.command is not None

    @model_validator(mode="after")
    def _check_weights_source(self) -> Self:
        if self.train is not None and self.command is not None:
            raise ValueError("give `train` or `command`, not both")
        if self.parent == VOCABULARY and not self.has_runs:
            raise ValueError("give `train`, or name an experiment in `from`")
        if (self.train_on or self.seeds_on) and self.train is None:
            raise ValueError("`train_on` and `seeds_on` need `train`")
        if any("seed" in settings for settings in (self.train or {}, *self.train_on.values())):
            raise ValueError("seeds are set by `seeds` and `seeds_on`")
        if self.benchmarks and len(self.members) > 1:
            raise ValueError("`benchmarks` take one model, not an ensemble")
        return self


class Params(_Section):
    dataset: Key
    copies: dict[Key, Path | None] = {}
    download: bool = False
    datasets: dict[Key, DatasetConfig]
    features: dict[Key, FeatureKindConfig]
    titles: dict[Key, str] = {}
    experiments: dict[Key, Experiment]

    @model_validator(mode="before")
    @classmethod
    def _add_default_protocols(cls, params: Any) -> Any:
        """Give a dataset without `tests` one protocol with its name, on the split `test`."""
        match params:
            case {"datasets": dict(datasets)}:
                for name, dataset in datasets.items():
                    if isinstance(dataset, dict):
                        dataset.setdefault("tests", {name: {"split": "test"}})
        return params

    @model_validator(mode="after")
    def _check_experiment_references(self) -> Self:
        # A parent must precede its children, which rules out cycles.
        parents = [VOCABULARY]
        for key, experiment in self.experiments.items():
            if key == VOCABULARY:
                raise ValueError(f"experiments.{key}: that key is reserved")
            if experiment.parent not in parents:
                raise ValueError(f"experiments.{key}.from must be one of {', '.join(parents)}")
            if experiment.features not in self.features:
                raise ValueError(f"experiments.{key}.features is not listed under `features`")
            if experiment.baseline not in (DEFAULT_BASELINE, *self.experiments):
                raise ValueError(f"experiments.{key}.baseline is not a key of `experiments`")
            if experiment.inverse not in (None, *self.experiments):
                raise ValueError(f"experiments.{key}.inverse is not a key of `experiments`")
            if unknown := {*experiment.train_on, *experiment.seeds_on} - self.datasets.keys():
                raise ValueError(f"experiments.{key}: there is no dataset {min(unknown)}")
            if all(experiment.table not in dataset.tables for dataset in self.datasets.values()):
                raise ValueError(f"experiments.{key}.table is in no dataset's `tables`")
            if experiment.has_runs:
                parents.append(key)
        return self

    @model_validator(mode="after")
    def _check_dataset_references(self) -> Self:
        for name, dataset in self.datasets.items():
            for table, keys in dataset.rows.items():
                for key in keys:
                    if key not in self.experiments or self.experiments[key].table != table:
                        raise ValueError(f"datasets.{name}.rows: the table {table} has no {key}")
            for benchmark, inputs in dataset.benchmarks.items():
                unknown = {*inputs.get_options().values()} - {*dataset.inputs, *dataset.optional}
                if unknown:
                    raise ValueError(
                        f"datasets.{name}.benchmarks.{benchmark}: {min(unknown)} is in neither "
                        "`inputs` nor `optional`"
                    )
            if reserved := dataset.tests.keys() & BENCHMARK_NAMES:
                raise ValueError(f"datasets.{name}.tests: the key {min(reserved)} is reserved")
        return self

    @model_validator(mode="after")
    def _check_feature_references(self) -> Self:
        parents = [RAW]
        for key, kind in self.features.items():
            if key == RAW or kind.parent not in parents:
                raise ValueError(f"features.{key}.from must be one of {', '.join(parents)}")
            parents.append(key)
        return self


def read_params(path: Path = PARAMS_FILE) -> Params:
    """Parse `path` as YAML 1.2, as DVC does: YAML 1.1 would read `5e-4` as a string."""
    if not path.exists():
        raise NaafError(f"There is no {path} here. Run this command in the root of a clone.")
    try:
        return Params.model_validate(YAML(typ="safe").load(files.read_text(path)))
    except YAMLError as error:
        raise NaafError(f"{path} is not valid YAML: {error}") from None
    except ValidationError as error:
        raise NaafError(f"{path}: {format_validation_error(error)}") from None
