"""The options of `naaf reproduce`."""

from pathlib import Path

import pytest

from naaf_spec.cli import build_parser, main
from naaf_spec.pipeline import clone


@pytest.mark.usefixtures("project")
def test_an_unknown_protocol_is_refused_before_training(refused):
    assert "--only coco-5k: the selected rows have toy" in refused(
        "reproduce", "naaf", "--only", "coco-5k"
    )
    assert not Path("runs").exists()


def test_an_installed_copy_passes_every_option_to_the_clone(monkeypatch):
    calls = []
    monkeypatch.setattr(clone, "is_installed_copy", lambda: True)
    monkeypatch.setattr(clone, "run_in_clone", calls.append)
    arguments = ["reproduce", "naaf", "best", "--dataset", "coco", "--only", "a", "--only", "b"]

    main(arguments)

    assert build_parser().parse_args(calls[0]) == build_parser().parse_args(arguments)
