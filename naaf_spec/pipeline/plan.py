"""The experiments of one dataset: their directories and seeds, and which of them can run.

Paths are relative to the root of the clone, so that a result does not depend on the machine.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from naaf_spec.errors import NaafError
from naaf_spec.pipeline.params import (
    RAW,
    VOCABULARY,
    BenchmarkInputs,
    DatasetConfig,
    EvalProtocol,
    Experiment,
    FeatureConfig,
    Params,
    Settings,
    read_params,
)
from naaf_spec.runtime import files

MAIN_FEATURES = "main"
REQUIREMENT_NAMES = {
    "glove": "GloVe",
    "default_glove": "GloVe in the other rows",
    "pretrained": "a pretrained model",
    "checkpoint": "the authors' checkpoint",
    "checkpoint_vocabulary": "its vocabulary",
    "entities": "Flickr30K Entities",
    "eccv_caption": "ECCV Caption's files",
}


@dataclass(frozen=True, eq=False)
class ExperimentPlan:
    """`params`, resolved for the dataset `name`."""

    params: Params
    name: str

    @classmethod
    def read(cls, dataset: str | None = None) -> Self:
        """Read `params.yaml` in the working directory. `dataset` defaults to the selected one."""
        params = read_params()
        plan = cls(params, dataset or params.dataset)
        for protocol, keys in plan.get_keys_by_protocol().items():
            row_counts = Counter(params.experiments[key].row for key in keys)
            if duplicates := [row for row, count in row_counts.items() if count > 1]:
                raise NaafError(f"params.yaml has two rows named {duplicates[0]!r} for {protocol}.")
        return plan

    @property
    def dataset(self) -> DatasetConfig:
        return _get_entry(self.params.datasets, self.name, "dataset")

    @property
    def data_directory(self) -> Path:
        return Path("data", self.name)

    @property
    def raw_directory(self) -> Path:
        return self.data_directory / RAW

    @property
    def runs_directory(self) -> Path:
        return Path("runs", self.name)

    @property
    def results_directory(self) -> Path:
        return Path("results", self.name)

    @property
    def vocabulary_path(self) -> Path:
        return self.runs_directory / VOCABULARY / "vocabulary.json"

    def get_run_directory(self, key: str, seed: int) -> Path:
        return self.runs_directory / key / f"seed-{seed}"

    def get_result_path(self, key: str, protocol: str, seed: int) -> Path:
        return self.results_directory / "rows" / key / f"{protocol}.seed-{seed}.json"

    def get_experiment(self, key: str) -> Experiment:
        return _get_entry(self.params.experiments, key, "experiment")

    def get_lineage(self, key: str) -> list[str]:
        """List the experiments whose runs `key` needs, from the first ancestor to the evaluated."""
        if key == VOCABULARY:
            return []
        experiment = self.get_experiment(key)
        return self.get_lineage(experiment.parent) + [key] * experiment.has_runs

    def get_seeds(self, key: str) -> list[int]:
        experiment = self.get_experiment(self.get_lineage(key)[-1])
        seeds = experiment.seeds_on.get(self.name, self.dataset.seeds)
        return seeds[:1] if experiment.command else seeds

    def get_row_settings(self, key: str) -> Settings:
        """Return the training settings that the entry of `key` itself gives for this dataset."""
        experiment = self.get_experiment(key)
        return (experiment.train or {}) | experiment.train_on.get(self.name, {})

    def get_feature_lineage(self, kind: str) -> list[str]:
        """List the kinds of features that `kind` is made from, in order, and then `kind`."""
        if kind == RAW:
            return []
        parent = _get_entry(self.params.features, kind, "kind of features").parent
        return [*self.get_feature_lineage(parent), kind]

    def get_feature_configs(self, key: str) -> list[FeatureConfig]:
        """Return the config of the row's features, then that of each kind that they add to."""
        kinds = [self.get_experiment(key).features]
        while (kind := self.params.features[kinds[-1]]).setting and kind.parent != RAW:
            kinds.append(kind.parent)
        return [self.dataset.features[name] for name in kinds if name in self.dataset.features]

    def get_feature_inputs(self, kind: str) -> tuple[Path, Settings]:
        """Return the precomp directory for `kind`, and the settings that add directories to it."""
        config, directory = self.params.features[kind], self.data_directory / kind
        if not config.setting:
            return directory, {}
        parent = MAIN_FEATURES if config.parent == RAW else config.parent
        precomp_directory, settings = self.get_feature_inputs(parent)
        return precomp_directory, settings | {config.setting: directory.as_posix()}

    def get_protocols(self, key: str) -> dict[str, EvalProtocol]:
        """Return the protocols of the row's features, or else the dataset's."""
        overrides = (config.tests for config in self.get_feature_configs(key))
        return next((tests for tests in overrides if tests is not None), self.dataset.tests)

    def get_keys_by_protocol(self) -> dict[str, list[str]]:
        """List the experiments in the tables of each protocol, whether or not they can run."""
        keys: dict[str, list[str]] = {protocol: [] for protocol in self.dataset.tests}
        for key in self.params.experiments:
            if self.is_listed(key):
                for protocol in self.get_protocols(key):
                    keys.setdefault(protocol, []).append(key)
        return keys

    def get_test_split(self, key: str, name: str) -> str:
        """Return the split of the row's protocol `name`, or for a benchmark, of its first one."""
        protocols = self.get_protocols(key)
        return (protocols.get(name) or next(iter(self.dataset.tests.values()))).split

    def get_benchmarks(self, key: str) -> dict[str, BenchmarkInputs]:
        """Return the benchmarks of the row that the dataset defines, even without their inputs."""
        names = self.get_experiment(key).benchmarks
        return {name: x for name, x in self.dataset.benchmarks.items() if name in names}

    def get_benchmark_skip_reason(self, key: str, name: str) -> str | None:
        """Return why `name` cannot run, if it is a benchmark of the row that lacks an input."""
        inputs = self.get_benchmarks(key).get(name)
        return self._describe_missing_requirements(
            [*inputs.get_options().values()] if inputs else []
        )

    def is_listed(self, key: str) -> bool:
        """Return whether a table of the dataset lists the experiment `key`."""
        table = self.get_experiment(key).table
        return table in self.dataset.tables and key in self.dataset.rows.get(table, [key])

    def has_near_misses(self, key: str) -> bool:
        return self.dataset.near_misses and self.get_experiment(key).near_misses

    def get_protocol_title(self, protocol: str) -> str:
        """Return the name of `protocol` in tables and plots, with the note of the dataset."""
        overrides = (config.tests or {} for config in self.dataset.features.values())
        config = next(
            tests[protocol] for tests in (self.dataset.tests, *overrides) if protocol in tests
        )
        title = config.title or protocol
        return f"{title} ({self.dataset.note})" if self.dataset.note else title

    def get_runnable_keys(self) -> list[str]:
        return [key for key in self.params.experiments if not self.get_skip_reason(key)]

    def get_skip_reason(self, key: str) -> str | None:
        """Return why the experiment `key` cannot run, or None if it can."""
        if key == VOCABULARY:
            return None
        experiment = self.get_experiment(key)
        if len(experiment.members) > len(self.get_seeds(key)):
            return f"needs {len(experiment.members)} seeds"
        return (
            self._describe_missing_requirements(experiment.needs)
            or self.get_feature_skip_reason(experiment.features)
            or self.get_skip_reason(experiment.parent)
            or (None if self.is_listed(key) else "is in no table of this dataset")
        )

    def get_feature_skip_reason(self, kind: str) -> str | None:
        """Return why the features of `kind` cannot be made, or None if they can."""
        for name in self.get_feature_lineage(kind):
            if not (config := self.dataset.features.get(name)):
                return f"needs {self.params.features[name].setting or f'{name} features'}"
            if reason := self._describe_missing_requirements(config.needs + config.link):
                return reason
        return None

    def has_input(self, name: str) -> bool:
        """Return whether the raw directory holds the input `name`."""
        path = self.raw_directory / name
        return path.is_file() or bool(files.list_visible_files(path))

    def _describe_missing_requirements(self, requirements: list[str]) -> str | None:
        missing = [
            REQUIREMENT_NAMES.get(name, name)
            for name in requirements
            if name not in (*self.dataset.offers, *self.dataset.inputs)
            and not (name in self.dataset.optional and self.has_input(name))
        ]
        return f"needs {' and '.join(missing)}" if missing else None


def _get_entry[T](section: Mapping[str, T], key: str, description: str) -> T:
    if key not in section:
        raise NaafError(f"params.yaml has no {description} {key!r}. It has {', '.join(section)}.")
    return section[key]
