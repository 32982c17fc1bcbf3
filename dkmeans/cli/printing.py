"""A summary or a plan, in words for standard output."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median_low
from typing import Any

_MOST_LISTED = 20  # Cluster sizes; more would not fit a line or two.
_MOST_MOVED = 3  # Clusters or columns, which fill a line.
_SWEEP_COLUMNS = {
    "k": ("K", "d"),
    "inertia": ("inertia", ".7g"),
    "silhouette": ("silhouette", ".4f"),
    "silhouette_error": ("+/-", ".4f"),
    "calinski_harabasz": ("Calinski-Harabasz", ".6g"),
    "davies_bouldin": ("Davies-Bouldin", ".4f"),
}


def describe_result(summary: Mapping[str, Any], location: str) -> Iterator[str]:
    if "table" in summary:
        yield from _sweep_table(summary)
        yield ""
        yield summary["verdict"]
    skipped = f" ({summary['rows_skipped']:,} skipped)" if summary["rows_skipped"] else ""
    yield f"K = {summary['k']:,} on {summary['rows']:,} rows{skipped}: inertia {summary['inertia']:.7g}."
    if summary["command"] != "predict":
        ending = "Converged" if summary["converged"] else "Stopped without converging"
        yield f"{ending} after {summary['n_iter']} iteration{'s' * (summary['n_iter'] != 1)} on all rows."
    yield f"Sizes: {_sizes(summary['cluster_ids'], summary['cluster_sizes'])}."
    if summary.get("adjusted_rand") is not None:
        yield f"Against the known classes: adjusted Rand {summary['adjusted_rand']:.4f}, NMI {summary['nmi']:.4f}."
    if "files_kept" in summary:
        yield f"Files: {summary['files_labelled']:,} labelled, {summary['files_kept']:,} kept."
    if summary.get("fit_ratio") is not None:
        yield from _against_the_fit(summary)
    if "drift" in summary:
        yield _drift(summary["drift"])
    yield f"Result: {location}"
    if "report.html" in summary["files"]:
        yield f"Report: {location.rstrip('/')}/report.html"


def describe_store(location: str, rows: int, features: int) -> str:
    from dkmeans.storage import display

    return f"Wrote {rows:,} rows of {features:,} features to {display(location)}."


def describe_plan(plan: Mapping[str, Any]) -> Iterator[str]:
    words = {**plan, "rows": f"{plan['rows']:,}"}
    if "blocks" in plan:  # An update may have no rows to label.
        words["blocks"] = f"{plan['blocks']:,} of up to {words.pop('block_rows'):,} rows"
        words["memory"] = f"{plan['memory'] / 1e6:,.0f} MB" if plan["memory"] else "no cap, since the job is small"
    return (f"{name + ':':<10}{value}" for name, value in words.items() if value is not None)


def _sweep_table(summary: Mapping[str, Any]) -> Iterator[str]:
    table = summary["table"]
    columns = [
        [title, *("-" if row[name] is None else format(row[name], style) for row in table)]
        for name, (title, style) in _SWEEP_COLUMNS.items()
        if name != "silhouette_error" or any(row[name] for row in table)
    ]
    marks = ["", *(", ".join(m for m in ("best", "elbow") if summary[f"{m}_k"] == row["k"]) for row in table)]
    widths = [max(map(len, column)) for column in columns]
    for *cells, mark in zip(*columns, marks, strict=True):
        yield "  ".join([*map(str.rjust, cells, widths), mark]).rstrip()


def _sizes(ids: Sequence[int], sizes: Sequence[int]) -> str:
    if len(sizes) > _MOST_LISTED:
        return f"from {min(sizes):,} to {max(sizes):,} rows, with a median of {median_low(sizes):,}"
    return "; ".join(f"{number}: {size:,}" for number, size in zip(ids, sizes, strict=True))


def _drift(rows: Sequence[Mapping[str, Any]]) -> str:
    counts = ", ".join(f"{sum(row['status'] == s for row in rows):,} {s}" for s in ("kept", "new", "gone"))
    if not (kept := [row for row in rows if row["status"] == "kept"]):
        return f"Since the previous result: {counts}."
    farthest = max(kept, key=lambda row: row["shift"])
    return f"Since the previous result: {counts}; cluster {farthest['cluster']} moved most, by {farthest['shift']:.4g}."


def _against_the_fit(summary: Mapping[str, Any]) -> Iterator[str]:
    yield f"Fit ratio: {summary['fit_ratio']:.4g} (the error of the rows just labelled, over that of the fitted rows)."
    changes = zip(summary["cluster_ids"], summary["share_changes"], strict=True)
    largest = sorted(changes, key=lambda pair: -abs(pair[1]))[:_MOST_MOVED]
    yield f"Shares that moved most: {'; '.join(f'{number}: {100 * by:+.1f} points' for number, by in largest)}."
    if columns := summary["columns_moved"][:_MOST_MOVED]:
        means = (f"{each['column']}: mean {each['fitted_mean']:.4g} to {each['mean']:.4g}" for each in columns)
        yield f"Columns that moved most: {'; '.join(means)}."
