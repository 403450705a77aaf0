"""`python -m naaf_spec` is the `naaf` command."""

from naaf_spec.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
