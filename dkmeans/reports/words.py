"""Numbers and names as a reader wants them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MISSING = "\N{EN DASH}"


def _signed(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")


def number(value: float | None, digits: int = 4) -> str:
    """`digits` significant figures, but every figure before the point while that stays short."""
    if value is None or math.isnan(value):
        return MISSING
    if value == 0 or math.isinf(value):
        return _signed(f"{value + 0:g}")
    power = math.floor(math.log10(abs(value)))
    if -4 <= power < max(9, digits):
        return _signed(f"{value:,.{max(0, digits - 1 - power)}f}")
    return _signed(f"{value:.{digits - 1}e}".replace("e+", "e"))


def fixed(value: float | None, decimals: int = 3) -> str:
    return MISSING if value is None or math.isnan(value) else _signed(f"{value:z,.{decimals}f}")


def to_precision(value: float, step: float, figures: int) -> str:
    """Down to so many `figures` after the first of `step`, however far from zero the value lies."""
    decimals = figures - math.floor(math.log10(step))
    if -7 <= decimals <= 6 and not abs(value) >= 1e15:
        return fixed(value, max(decimals, 0))
    return number(value, figures + 1 + int(math.log10(max(1, abs(value) / step))))


def dates(days: Sequence[float] | NDArray[np.float64], step: float) -> list[str]:
    """Days since 1970, with the time of day where a `step` of so many days needs it."""
    seconds = np.rint(np.multiply(days, 86_400)).astype("datetime64[s]")
    texts = np.datetime_as_string(seconds, "D" if step >= 5 else "m" if step >= 0.01 else "s")
    return [MISSING if text == "NaT" else text.replace("T", " ") for text in texts.tolist()]


def percent(share: float) -> str:
    """Never 0% for something, nor 100% for less than everything."""
    if 0 < share < 0.01:
        return "<0.01%" if share < 0.0001 else f"{share:.2%}"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}".replace("100.0", "100")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(name: str, most: int) -> str:
    """The middle goes, since long names tend to differ at their ends."""
    return name if len(name) <= most else f"{name[: most // 2]}\N{HORIZONTAL ELLIPSIS}{name[-(most // 2 - 1) :]}"


def power_of_ten(power: int) -> str:
    return tick_labels([10.0**power], 10.0**power)[0] if -3 <= power < 15 else _signed(f"1e{power}")


def tick_labels(values: list[float], step: float) -> list[str]:
    """Evenly spaced values, all in one unit and with the same decimals."""
    power = math.floor(math.log10(max(*map(abs, values), step)))
    power = 0 if -3 <= power < 4 else power - power % 3
    unit = {0: "", 3: "k", 6: "M", 9: "G", 12: "T"}.get(power, f"e{power}")
    decimals = max(0, power - math.floor(math.log10(step) + 1e-9))
    return [_signed(f"{value / 10.0**power:,.{decimals}f}{unit}") if value else "0" for value in values]
