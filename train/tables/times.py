"""Dates in any one spelling to epoch seconds. A time without a zone is taken as UTC."""

import logging
import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from edge_agent.errors import UserError
from train.tables.cells import distinct

log = logging.getLogger(__name__)

HOUR, DAY = 3600, 86_400
_SAMPLES = 40
# The time of day is cut off and read by itself, so only the few different dates need a pattern.
_CLOCK = (
    r"(?i)^(?P<date>.*?)[ ,T]*(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[AP]M)?\s*(?:Z|UTC|GMT)?\s*(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?$"
)
_MARKED = r"(?i)[AP]M|:\d\d\S* ?(Z|UTC|GMT|[-+]\d\d)"  # a half of the day, or a zone
_SHORT_YEARS = [f"%{a}{mark}%{b}{mark}%y" for mark in "/.-" for a, b in ("dm", "md")] + ["%d-%b-%y"]


def _seconds(texts: list[str], pattern: str) -> np.ndarray:
    try:
        times = pd.to_datetime(pd.Series(texts, dtype=object), format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UserError(f"time_format {pattern!r} is no strptime pattern; write it like '%d/%m/%Y %H:%M:%S'") from error
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float)


def _midnights(dates: list[str], day_first: bool) -> np.ndarray:
    """The dates by the pattern that reads most of them. Refuses to choose between two that do equally well."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guesses = {guess_datetime_format(date, dayfirst=first) for date in dates[:_SAMPLES] for first in (True, False)}
    patterns = sorted(p for p in guesses if p and "%d" in p and not re.match(r"%Y.?%d", p)) + _SHORT_YEARS
    readings = {pattern: _seconds(dates, pattern) for pattern in patterns}
    most = max(np.isfinite(reading).sum() for reading in readings.values())
    best, *rivals = sorted(
        (p for p in readings if np.isfinite(readings[p]).sum() == most), key=lambda p: not p.startswith("%d")
    )
    if any(not np.array_equal(readings[best], readings[rival], equal_nan=True) for rival in rivals):
        example = dates[np.isfinite(readings[best]).argmax()]
        if not day_first:
            raise UserError(f"{example!r} could be day first or month first; set time_format, as '{best} %H:%M:%S'")
        log.warning("reading %r day first, as this format writes it; set time_format if it isn't", example)
    return readings[best]


def parse_times(cells: pa.Array, pattern: str | None = None, day_first: bool = False) -> np.ndarray:
    """NaN where a cell is no date with a time. `day_first` settles dates that could be read both ways."""
    if pattern:
        texts, index = distinct(cells)
        return _seconds(texts, pattern)[index]
    encoded = cells.dictionary_encode()
    parts = pc.extract_regex(encoded.dictionary, _CLOCK)
    text = {field.name: part.fill_null("") for field, part in zip(parts.type, parts.flatten(), strict=True)}

    def number(name: str) -> np.ndarray:
        digits = pc.utf8_lpad(pc.replace_substring(text[name], ",", "."), 1, "0")
        return digits.cast(pa.float64()).to_numpy()

    def equals(name: str, value: str) -> np.ndarray:
        return pc.equal(pc.ascii_upper(text[name]), value).to_numpy(zero_copy_only=False)

    dates, index = distinct(text["date"])
    hour = np.where(number("hour") < 24, number("hour"), np.nan)
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "PM"))
    zone = (number("zone_hour") * 60 + number("zone_minute")) * np.where(equals("sign", "-"), -1, 1)
    minutes = hour * 60 + number("minute") - zone
    return (_midnights(dates, day_first)[index] + minutes * 60 + number("second"))[encoded.indices.to_numpy()]


def with_afternoons(cells: pa.Array, times: np.ndarray, is_12_hour: bool) -> np.ndarray:
    """Finds a 12-hour clock that lacks AM and PM. It is mended if the format is known for it and the day allows."""
    rows = np.flatnonzero(np.isfinite(times))
    days, clock = np.divmod(times[rows], DAY)
    if ((clock < HOUR) | (clock >= 13 * HOUR)).any() or pc.any(pc.match_substring_regex(cells, _MARKED)).as_py():
        return times
    mended = times.copy()
    for day in np.unique(days):
        own, ordered = clock[days == day], np.sort(clock[days == day])
        if (own == ordered).all():
            continue
        # A working day leaves a gap from its last afternoon hour to its first morning hour, and hardly one at 1:00.
        gap = np.diff(ordered).argmax()
        if ordered[gap + 1] - ordered[gap] > 4 * (ordered[0] + 12 * HOUR - ordered[-1]):
            mended[rows[(days == day) & (clock <= ordered[gap])]] += 12 * HOUR
            is_clear = is_12_hour
        elif (np.diff(own) < -10 * HOUR).any() and (np.diff(own) >= 0).mean() > 0.9:
            is_clear = False
        else:
            continue
        if not is_clear:
            raise UserError(
                f"the times, such as {cells[rows[days == day][own.argmin()]].as_py()!r}, seem to be on a 12-hour clock "
                "that lacks AM and PM; export them again, or set time_format if they are right"
            )
    if moved := int((mended > times).sum()):
        log.warning("the clock lacks AM and PM; took %d early times for the afternoon; time_format overrides it", moved)
    return mended


def unswap_days(times: np.ndarray, witness: np.ndarray) -> np.ndarray:
    """Exchanges day and month on the dates where a second clock, NaN where it is absent, shows them swapped."""
    times, days = times.copy(), times // DAY
    for day in np.unique(days[np.isfinite(days) & np.isfinite(witness)]):
        date = np.datetime64(int(day), "D").item()
        if getattr(date, "day", 13) > 12:
            continue
        shift = (date.replace(month=date.day, day=date.month) - date).total_seconds()
        rows = days == day
        if shift and abs(np.nanmedian(witness[rows] - times[rows]) - shift) < DAY:
            log.info("day and month of %s are swapped, by the epoch times in Idle Max; corrected", date)
            times[rows] += shift
    return times
