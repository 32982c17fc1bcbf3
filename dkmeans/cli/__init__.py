"""The command line: options, progress and exit codes."""

from dkmeans.cli.commands import dkmeans
from dkmeans.cli.exits import run_to_exit


def main() -> None:
    run_to_exit(lambda: dkmeans.main(prog_name="dkmeans", standalone_mode=False))
