"""Find or download the inputs of a dataset, and link them into `data/DATASET/raw`.

Links use no disk space, give every later command the same paths on every machine, and let DVC
see a change in the user's files. No link is made or removed until every input has been found.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from naaf_spec.data.layout import SplitFile
from naaf_spec.errors import NaafError
from naaf_spec.pipeline import links
from naaf_spec.pipeline.commands import build_features_command
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.pipeline.sources import PRECOMP_DIRECTORY_NAMES, SOURCES, WHOLE_DIRECTORY, InputFile
from naaf_spec.runtime import files

log = logging.getLogger(__name__)

# Kaggle's archive holds data/data/f30k_precomp/FILE, possibly inside one more directory.
MAX_SEARCH_DEPTH = 5
FEATURES_PATTERN = SplitFile.FEATURES.get_name("*")

type MissingFiles = list[tuple[str, InputFile]]


def fetch_inputs(plan: ExperimentPlan) -> None:
    """Link the inputs of `plan`, and make DVC watch every path that the features are made from."""
    names = [*plan.dataset.inputs, *plan.dataset.optional]
    copies = {name: _get_copy(plan, name) for name in names}
    targets: dict[Path, Path] = {}
    missing: MissingFiles = []
    for name, copy in copies.items():
        if name not in SOURCES:
            targets |= _get_custom_target(plan, name, copy)
            continue
        paths = _find_input_files(name, copy) if copy else {}
        for item in SOURCES[name]:
            link = plan.raw_directory / name / item.name
            if item.name in paths:
                targets |= links.get_file_targets(link, paths[item.name])
            elif not copy and (link.is_file() or files.list_visible_files(link)):
                targets |= links.get_file_targets(link, link)
            elif copy or name in plan.dataset.inputs:
                missing.append((name, item))
    if missing and not (plan.params.download and all(item.download for _, item in missing)):
        raise NaafError(_describe_missing_files(plan, missing))
    for name, item in missing:
        targets[plan.raw_directory / name / item.name] = _download_file(item)
    links.update_links(plan.raw_directory, targets)

    custom_inputs = [str(plan.raw_directory / name) for name in names if name not in SOURCES]
    kinds = [kind for kind in plan.params.features if not plan.get_feature_skip_reason(kind)]
    arguments = [word for kind in kinds for word in build_features_command(plan, kind)[1:]]
    # The files of the inputs in `SOURCES` are watched through their links in the raw directory.
    arguments = [word for word in arguments if plan.raw_directory.as_posix() not in word]
    external_paths = links.find_external_paths(plan, [*custom_inputs, *arguments])
    links.watch_directories(plan, [path for path in external_paths if path.is_dir()])
    links.watch_files(
        plan.data_directory / links.WATCHED_FILES, filter(Path.is_file, external_paths)
    )


def _get_copy(plan: ExperimentPlan, name: str) -> Path | None:
    if not (copy := plan.params.copies.get(name)):
        return None
    if not copy.expanduser().exists():
        raise NaafError(f"copies.{name} is {copy}, which does not exist.")
    return copy.expanduser()


def _get_custom_target(plan: ExperimentPlan, name: str, copy: Path | None) -> dict[Path, Path]:
    """Map the link of an input that only `params.yaml` declares to its file or directory."""
    link = plan.raw_directory / name
    if copy or plan.has_input(name):
        return {link: copy or link}
    if name in plan.dataset.inputs:
        raise NaafError(
            f"The dataset {plan.name} needs the input {name!r}. Set copies.{name} in params.yaml "
            "to its path."
        )
    return {}


def _find_input_files(name: str, copy: Path) -> dict[str, Path]:
    """Find the files of the input `name` in `copy`, in any letter case."""
    items = SOURCES[name]
    if items[0].name == WHOLE_DIRECTORY and copy.is_dir():
        directory = _find_precomp_directory(name, items[0], copy)
        return {WHOLE_DIRECTORY: directory} if directory else {}
    if copy.is_file():
        if len(items) > 1 or items[0].name == WHOLE_DIRECTORY:
            raise NaafError(f"copies.{name} is the file {copy}. Give the directory that holds it.")
        return {items[0].name: copy}
    candidates = defaultdict(list)
    for directory, entries in _walk_copy(copy):
        for entry in entries:
            candidates[entry.lower()].append(directory / entry)
    paths = {}
    for item in items:
        for alias in item.aliases or (item.name,):
            if path := _select_candidate(name, item, candidates[alias.lower()]):
                paths[item.name] = path
                break
    return paths


def _find_precomp_directory(name: str, item: InputFile, copy: Path) -> Path | None:
    """Return `copy` if it has features files, or else the one directory below it that has."""
    if SplitFile.FEATURES.list_splits(copy):
        return copy
    directories = (path for path, _ in _walk_copy(copy) if SplitFile.FEATURES.list_splits(path))
    path = _select_candidate(name, item, [path / FEATURES_PATTERN for path in directories])
    return path.parent if path else None


def _walk_copy(copy: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each visible directory of `copy`, down to `MAX_SEARCH_DEPTH`, with its entries."""
    for directory, subdirectories, file_names in copy.absolute().walk(follow_symlinks=True):
        subdirectories[:] = [x for x in subdirectories if not x.startswith((".", "__MACOSX"))]
        yield directory, [*subdirectories, *file_names]
        if len(directory.relative_to(copy.absolute()).parts) + 1 >= MAX_SEARCH_DEPTH:
            subdirectories.clear()


def _select_candidate(name: str, item: InputFile, paths: list[Path]) -> Path | None:
    """Select the path of `item`, ignoring the files of other datasets. Refuse an ambiguous one."""
    other_directories = PRECOMP_DIRECTORY_NAMES - {item.directory}
    paths = [path for path in paths if path.parent.name not in other_directories]
    paths = [path for path in paths if path.parent.name == item.directory] or paths
    # An archive may be extracted into a directory of the same name: the inner one has the files.
    paths = sorted(path for path in paths if not any(other.parent == path for other in paths))
    if len(paths) > 1:
        raise NaafError(
            f"copies.{name} holds both {paths[0]} and {paths[1]}. Give a directory with only one."
        )
    return paths[0] if paths else None


def _download_file(item: InputFile) -> Path:
    assert item.download
    log.info("Downloading %s", _describe_file(item))
    try:
        return Path(item.download())
    except ModuleNotFoundError:
        raise
    except Exception as error:  # The errors of the two clients share no narrower base class.
        raise NaafError(
            f"Could not download {_describe_file(item)}\n{error}\n"
            "Finished downloads are kept: run the command again to resume."
        ) from None


def _describe_file(item: InputFile) -> str:
    name = next(iter(item.aliases), item.name)
    if item.name == WHOLE_DIRECTORY:
        name = f"a directory with {FEATURES_PATTERN}"
    size = f" (about {tqdm.format_sizeof(item.size, 'B')})" if item.size else ""
    return f"{name}{size}: {item.origin}"


def _describe_missing_files(plan: ExperimentPlan, missing: MissingFiles) -> str:
    lines = [f"The dataset {plan.name} lacks these files:"]
    lines += [f"  {_describe_file(item)}" for _, item in missing]
    for name in dict.fromkeys(name for name, _ in missing):
        copy = plan.params.copies.get(name)
        searched = f"They are not in {copy}. " if copy else ""
        lines.append(f"{searched}In params.yaml, set copies.{name} to the path of your copy.")
    if all(item.download for _, item in missing):
        total_size = tqdm.format_sizeof(sum(item.size for _, item in missing), "B")
        lines.append(f"Or set `download: true` to download them ({total_size}).")
    return "\n".join(lines)
