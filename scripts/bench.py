#!/usr/bin/env python3
"""Time dkmeans beside its peers, and print the results as Markdown tables. See docs/performance.md."""

import argparse
import os
import pkgutil
import platform
import sys
import time
from importlib import import_module, metadata
from pathlib import Path

import benchmarks
import platformdirs
import psutil
from benchmarks.harness import Bench

SUITES = {
    module.name: import_module(f"benchmarks.{module.name}")
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if not module.ispkg
}
PACKAGES = (
    "dkmeans",
    "scikit-learn",
    "scikit-learn-intelex",
    "faiss-cpu",
    "superkmeans",
    "dask-ml",
    "bkmeans",
    "pyspark",
)


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<12}{suite.__doc__.splitlines()[0]}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"suites:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="the suites to run; all of them by default")
    add("--only", type=lambda text: text.split(","), metavar="A,B", help="run only these rows; * is a wildcard")
    add("--data", type=Path, metavar="FOLDER", help="the folder that holds quality/*.npz")
    add("--cache", type=Path, default=platformdirs.user_cache_path("dkmeans-bench"), help="where workloads are kept")
    add("--limit", type=int, default=300, metavar="SECONDS", help="stop a timed call after this long (default: 300)")
    add("--save", type=Path, metavar="FILE", help="add the peers' results to this JSON file as they finish")
    add("--reuse", type=Path, metavar="FILE", help="take the peers' results from a saved file, where it has them")
    add("--peers-only", action="store_true", help="leave dkmeans out, to fill a file for --reuse")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"there is no suite called {unknown[0]}; choose from {', '.join(SUITES)}")
    if arguments.reuse and not arguments.reuse.is_file():
        parser.error(f"{arguments.reuse} does not exist; make it with --save")
    return arguments


def describe_machine() -> str:
    versions = {package.name: package.version for package in metadata.distributions()}
    packages = ", ".join(f"{name} {versions.get(name, '(not installed)')}" for name in PACKAGES)
    memory = psutil.virtual_memory().total / 1e9
    return (
        f"{os.cpu_count()} {platform.machine()} cores, {memory:.0f} GB; Python {platform.python_version()}, {packages}."
    )


def main() -> int:
    options = vars(parse_arguments())
    names = options.pop("suites") or SUITES
    bench = Bench(**options)
    print(describe_machine())
    if options["reuse"]:
        print(f"\nPeers' times marked † were not measured in this run: they come from {options['reuse'].name}.")
    for name in names:
        print(f"\n## {name}", flush=True)
        began = time.perf_counter()
        SUITES[name].run(bench)
        print(f"\nThe suite took {time.perf_counter() - began:.0f} s.", flush=True)
    if bench.failures:
        print(f"\n{bench.failures} of the runs failed; their errors are above.", file=sys.stderr)
    return int(bench.failures > 0)


if __name__ == "__main__":
    sys.exit(main())
