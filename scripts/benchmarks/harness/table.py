"""Results, and Markdown tables that print each row as it finishes."""

import math
import statistics


class Result(dict):
    """What a program measured. A figure that it never reached is NaN, and so is any arithmetic on it."""

    def __missing__(self, key):
        return math.nan

    def part(self, name):
        """One of several results that a process gave by name. It shares the fate of the whole."""
        fate = {key: self[key] for key in ("reused", "failed") if key in self}
        return Result(self.get(name, {}) | fate)


class Table:
    def __init__(self, title, *columns):
        self._heading = f"\n### {title}\n\n{_line(columns)}\n{_line(['---'] * len(columns))}\n"

    def row(self, *cells):
        # The heading waits for a row, so that --only leaves no empty tables.
        print(self._heading + _line(cells), flush=True)
        self._heading = ""


def _line(cells):
    return f"| {' | '.join(map(str, cells))} |"


def show(value, form="{:,}"):
    return "n/a" if math.isnan(value) else form.format(value)


def seconds(result):
    if "failed" in result:
        return "failed"
    taken = result["seconds"]
    text = (
        show(taken * 1e6, "{:.0f} µs") if abs(taken) < 1e-3 else show(taken, "{:.3g} s" if taken < 100 else "{:.0f} s")
    )
    return ("> " if "stopped" in result else "") + text + ("†" if "reused" in result else "")


def megabytes(size):
    return show(size / 1e6, "{:,.0f} MB")


def times(factor):
    return show(factor, "{:.2f}x" if factor < 10 else "{:.1f}x")


def ratio(other, ours):
    """How many times as long `other` took; a bound if either was stopped at its time limit."""
    factor = other["seconds"] / ours["seconds"]
    if math.isnan(factor) or ("stopped" in other and "stopped" in ours):
        return "n/a"
    bound = "> " if "stopped" in other else "< " if "stopped" in ours else ""
    return bound + times(factor)


def change(ours, other):
    """How far our inertia lies above (+) or below (-) the other's."""
    return show(ours["inertia"] / other["inertia"] - 1, "{:+.3%}")


def geometric_mean(factors):
    return math.exp(statistics.fmean(map(math.log, factors)))
