"""The `naaf` command.

Each public module here is one command, named after the module. Its docstring is the help, and it
has `configure(parser)` and `run(args)`. It imports the library lazily, so that help is instant.
"""

import argparse
import importlib
import io
import logging
import pkgutil
import sys
from collections.abc import Sequence

from naaf_spec.errors import NaafError

EXTRA_OF_MODULE = {
    "PIL": "photos",
    "pillow_heif": "photos",
    "pyarrow": "photos",
    "torchvision": "photos",
    "transformers": "photos",
    "fastapi": "web",
    "uvicorn": "web",
    "matplotlib": "all",
    "dvclive": "tracking",
    "tensorboard": "tracking",
    "kagglehub": "pipeline",
    "psutil": "pipeline",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="naaf", description="Match images with captions.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module_info in pkgutil.iter_modules(__path__):
        if not module_info.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{module_info.name}")
            description = module.__doc__ or ""
            command = commands.add_parser(
                module_info.name.rstrip("_"),
                help=description.partition("\n")[0],
                description=description,
            )
            module.configure(command)
            command.set_defaults(command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. A user's mistake is one message and a non-zero status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on stderr, escape what the encoding lacks, and the undecodable bytes of a file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    log = logging.getLogger("naaf_spec")
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        return args.command(args) or 0
    except KeyboardInterrupt:
        print("naaf: interrupted. Finished work is saved.", file=sys.stderr)
        return 130
    except NaafError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ModuleNotFoundError as error:
        if not (extra := EXTRA_OF_MODULE.get((error.name or "").partition(".")[0])):
            raise
        message = f"This needs {error.name}. In a clone, run: pip install '.[{extra}]'"
    finally:
        log.removeHandler(handler)
    print(f"naaf: {message}", file=sys.stderr)
    return 1
