"""Measures batchd against its rivals and prints Markdown tables."""

import argparse
import importlib
import os
import pkgutil
from types import ModuleType

from bench import tables
from bench.measure import SERVER_CORE, Result, Row, effort
from bench.report import Table, verdict


def measure_table(name: str, module: ModuleType, rows: list[Row], is_written: bool) -> None:
    has_targets = any(row.target for row in module.ROWS)
    columns = ["Workload", "Against", "batchd", "Baseline", "Unit", "Ratio"] + ["Target"] * has_targets
    table = Table(name, getattr(module, "COLUMNS", columns))
    results = []
    for row in rows:
        result = row.measure()
        results.append(result)
        if isinstance(result, Result):
            table.add_row(row.cells(result) + [verdict(result.ratio, row.target)] * has_targets)
        else:
            table.add_row([row.name, *result])
    table.add_caption(module.summary(results) if hasattr(module, "summary") else "")
    if is_written:
        (module.for_docs(results) if hasattr(module, "for_docs") else table).write_to_docs()
        if hasattr(module, "write"):
            module.write(results)


def main() -> None:
    modules = {
        found.name: importlib.import_module(f"{tables.__name__}.{found.name}")
        for found in pkgutil.iter_modules(tables.__path__)
    }
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(modules)}, or part of a row's name"
    )
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--write", action="store_true", help="update the tables in the docs")
    either.add_argument("--quick", action="store_true", help="shorten the slow tables, for noisier figures")
    parser.add_argument("--list", action="store_true", help="only name the tables that would be measured")
    options = parser.parse_args()
    effort.is_quick = options.quick
    if options.write and not set(options.names) <= set(modules):
        parser.error("--write takes whole tables")

    def is_chosen(table: str, row: Row) -> bool:
        words = [word for word in options.names if word not in modules]
        return (
            not options.names
            or table in options.names
            or any(word in f"{row.name} {row.against}" for word in words)
        )

    chosen = {name: [row for row in module.ROWS if is_chosen(name, row)] for name, module in modules.items()}
    if not any(chosen.values()):
        parser.error(f"no row matches {' or '.join(options.names)}")
    os.sched_setaffinity(0, {SERVER_CORE})
    for name, rows in chosen.items():
        if rows and options.list:
            print(name)
        elif rows:
            measure_table(name, modules[name], rows, options.write)


main()
