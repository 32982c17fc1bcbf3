"""The commands. Each imports what it needs only when it runs, so that `--help` is instant."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from dkmeans import __version__
from dkmeans.cli import printing, progress
from dkmeans.cli.exits import printable, tell
from dkmeans.options.declaration import COUNT, spell
from dkmeans.options.job import OPTIONS, Job

_HEADINGS = {"place": "Options", "model": "The model", "reading": "Reading the input", "running": "Running"}


class _Command(click.Command):
    """Lists its options under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                role = OPTIONS[parameter.name].role if parameter.name in OPTIONS else "place"
                text = re.sub(r"  \[\S*x[<>]\S*\]", "", record[1])  # Click's note of the range, such as [x>=1].
                sections.setdefault(_HEADINGS[role], []).append((record[0], text))
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def _option(name: str, can_undo: bool) -> click.Option:
    """Click's form of an option. Its value is None unless it is given, so that it overrides a job file only then."""
    option = OPTIONS[name]
    if option.parse is click.BOOL:
        switch = f"{spell(name)}/--no-{spell(name)[2:]}" if option.default or can_undo else spell(name)
        return click.Option([switch, name], is_flag=True, default=None, help=option.help)
    shown = f"  [default: {option.default}]" if option.default not in (None, "") else ""
    spellings = filter(None, (option.short, spell(name), name))
    return click.Option([*spellings], type=option.parse, metavar=option.metavar, help=option.help + shown)


def _command(name: str, *arguments: str, takes: Iterable[str] = ()) -> Callable[[Callable[..., None]], click.Command]:
    """Register a command with these arguments, which `takes` these of a job's options."""

    def register(function: Callable[..., None]) -> click.Command:
        parameters: list[click.Parameter] = [click.Argument([argument]) for argument in arguments]
        parameters += (_option(each, can_undo=name == "run") for each in takes if each not in arguments)
        return dkmeans.command(name, cls=_Command, params=parameters)(function)

    return register


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, message="%(prog)s %(version)s")
def dkmeans() -> None:
    """Exact, fast k-means for data larger than memory.

    Exit codes: 0 done; 1 a bug; 2 bad options; 3 bad data; 4 the result folder is in use or holds something else;
    5 storage or cluster trouble, worth a retry; 6 the rows have drifted past --max-drift.
    """


def _job_command(name: str, arguments: list[str], purpose: str, example: str) -> None:
    takes = (each for each, option in OPTIONS.items() if name in option.commands)
    command = _command(name, *arguments, takes=takes)(lambda **values: _execute(Job(name, **_given(values))))
    command.help = f"{purpose}\n\n{example}"


_job_command(
    "fit",
    ["input"],
    "Cluster the rows of INPUT.",
    "For example: dkmeans fit data.zarr -k 8 -o result. With -k auto, a sweep chooses K first.",
)
_job_command(
    "sweep",
    ["input"],
    "Fit many Ks, score them and keep the best.",
    "For example: dkmeans sweep customers.csv -k 2:20 -o result",
)
_job_command(
    "predict",
    ["model", "input"],
    "Label the rows of INPUT by a saved model.",
    "MODEL is a saved model or a result folder. For example: dkmeans predict result today.csv -o labelled",
)


@_command("run", "config", takes=OPTIONS)
def run(config: str, **values: Any) -> None:
    """Run the fit, sweep or prediction in a TOML file.

    The file's keys are `command` and the options below, without their dashes. Options given here override it.
    """
    from dkmeans.jobs.config import load_job

    _execute(load_job(Path(config), _given(values)))


_READING = [name for name, option in OPTIONS.items() if option.role == "reading"]
_STORE = click.option("-o", "--output", "store", required=True, metavar="STORE.zarr", help="The store to write.")
_REPLACE = click.option("--overwrite", "replace", is_flag=True, help="Replace a store that dkmeans wrote there.")


@_command("import", takes=[*_READING, "memory", "threads", "quiet"])
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@_STORE
@_REPLACE
def import_(inputs: tuple[str, ...], store: str, replace: bool, quiet: bool | None, **values: Any) -> None:
    """Copy any input into a well-chunked Zarr store.

    Several inputs with the same features are joined in order.
    """
    from dkmeans.results.importing import import_store

    written = import_store(list(inputs), store, overwrite=replace, **_given(values))
    _show([*written.notes, printing.describe_store(store, written.rows, written.features)], quiet, written.warnings)


@_command("generate", takes=["quiet"])
@_STORE
@click.option("--rows", type=COUNT, required=True, metavar="N")
@click.option("--features", type=COUNT, required=True, metavar="D")
@click.option("--clusters", type=COUNT, required=True, metavar="K")
@click.option("--seed", "draw", type=click.IntRange(min=0), default=0, metavar="N", help="[default: 0]")
@_REPLACE
def generate(store: str, rows: int, features: int, clusters: int, draw: int, replace: bool, quiet: bool | None) -> None:
    """Write a store of Gaussian clusters to try things on."""
    from dkmeans.results.generate import generate as write

    write(store, rows, features, clusters, draw, overwrite=replace)
    _show([printing.describe_store(store, rows, features)], quiet)


@_command("compile", takes=["quiet"])
def compile_(quiet: bool | None) -> None:
    """Compile every kernel now, so that no later run has to.

    Run it when a container's image is built. The kernels go under NUMBA_CACHE_DIR, or else in the user's cache folder.
    """
    from dkmeans.jobs.compiling import compile_all

    folder = compile_all(lambda text: None if quiet else tell(text))
    _show([f"The kernels are in {folder}."], quiet)


def _execute(job: Job) -> None:
    if job.workers and not job.memory:  # A cap has no room for one more process.
        from dkmeans.engine.local_cluster import start_fork_server

        start_fork_server("dkmeans.jobs.worker_imports")
    with progress.listener(job.quiet) as listener:
        from dkmeans.jobs import running

        facts, location = running.run(job, listener)
    lines = printing.describe_plan(facts) if job.dry_run else printing.describe_result(facts, location)
    _show(lines, job.json or (job.quiet and not job.dry_run), facts.get("warnings", ()))
    if job.json:
        click.echo(json.dumps(facts, indent=2))


def _show(lines: Iterable[str], quiet: bool | None, warnings: Iterable[str] = ()) -> None:
    for warning in warnings:
        tell(f"dkmeans: warning: {warning}")
    if not quiet:
        click.echo("\n".join(map(printable, lines)))
