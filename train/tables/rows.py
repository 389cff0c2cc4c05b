"""A table on its way to flow records: its cells by role, the values read so far, and the rows given up on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edge_agent.errors import UserError
from train.tables import cells as parse
from train.tables.mapping import PER_SECOND, Conventions
from train.tables.times import parse_times, with_afternoons

_YEAR_5000 = 1e11
_NUMERIC = (
    "start", "end", "duration", "src_packets", "dest_packets", "total_packets", "src_bytes", "dest_bytes",
    "total_bytes", "src_port", "dest_port",
)  # fmt: skip

Settings = dict[str, object]


class Rows:
    def __init__(
        self, cells: dict[str, pa.Array], names: dict[str, str], usual: Settings, chosen: Settings, delimiter: str
    ) -> None:
        """`usual` are the format's conventions, and `chosen` the user's."""
        self.cells = cells
        self.names = names  # each role's column, as the file spells it
        self.conventions, self.set_by_user = Conventions.model_validate(usual | chosen), set(chosen)
        numeric = (cells[role] for role in _NUMERIC if role in cells)
        self.decimal = self.conventions.decimal or parse.decimal_mark(numeric, delimiter)
        self.size = len(next(iter(cells.values())))
        self.values: dict[str, np.ndarray] = {}  # by field of FLOW
        self.usable = np.ones(self.size, bool)
        self.rejected: dict[str, int] = {}
        self.examples: dict[str, str] = {}

    def reject(self, bad: np.ndarray, role: str, problem: str) -> None:
        """Each row counts once, under the first thing found wrong with it."""
        bad = bad & self.usable
        if bad.any():
            cause = f"{self.names.get(role, role)} {problem}"
            self.rejected[cause] = self.rejected.get(cause, 0) + int(bad.sum())
            self.usable &= ~bad
            if role in self.cells:
                self.examples[cause] = parse.distinct(self.cells[role].slice(bad.argmax(), 1))[0][0][:40]

    def number(self, role: str, blank: float = np.nan) -> np.ndarray:
        """NaN where a cell is no number; `blank` where it is empty or the table has no such column."""
        if role not in self.cells:
            return np.full(self.size, float(blank))
        values = parse.numbers(self.cells[role], self.decimal)
        values[np.isinf(values)] = np.nan
        values[parse.is_blank(self.cells[role])] = blank
        return values

    def amount(self, role: str) -> np.ndarray:
        """A count or a duration: 0 without the column or for Zeek's "-", but NaN where a cell was left empty."""
        if role not in self.cells:
            return np.zeros(self.size)
        return np.where(pc.equal(self.cells[role], "-").to_numpy(zero_copy_only=False), 0, self.number(role))

    def whole(self, role: str, values: np.ndarray, limit: float, what: str) -> np.ndarray:
        """`values`, having rejected and zeroed those that are not whole numbers below `limit`."""
        good = (values >= 0) & (values < limit) & (values == np.floor(values))
        self.reject(~good, role, f"is not {what}")
        return np.where(good, values, 0)

    def port(self, role: str) -> np.ndarray:
        ports = self.number(role, blank=0)
        if (named := np.isnan(ports)).any():
            ports[named] = parse.convert(self.cells[role].filter(named), parse.named_port)
        return self.whole(role, ports, 2**16, "a port")

    def time(self, role: str, day_first: bool, is_12_hour: bool) -> np.ndarray:
        cells, pattern = self.cells[role], self.conventions.time_format
        if pattern or np.isnan(parse.numbers(cells[:: self.size // 100 + 1], self.decimal)).mean() > 0.5:
            times = parse_times(cells, pattern, day_first)
            if not pattern:
                times = with_afternoons(cells, times, is_12_hour)
        else:
            times = self.number(role) / PER_SECOND[self.conventions.time_unit]
            self.reject(parse.is_rounded(cells), role, "has lost digits in a spreadsheet")
            if (times > _YEAR_5000).mean() > 0.5:
                raise UserError(f"{self.names[role]!r} is too large for epoch seconds; set time_unit to ms, us or ns")
            # Seconds since a capture began start near 0; days since 1900 lie between 1990 and 2060.
            if "time_unit" not in self.set_by_user and ((times > 33e3) & (times < 58e3)).mean() > 0.9:
                raise UserError(
                    f"{self.names[role]!r} seems to hold a spreadsheet's day numbers; "
                    "format it as dates, or set time_unit if it is seconds"
                )
        self.reject(~((times >= 0) & (times < _YEAR_5000)), role, "is not a date with a time, or epoch time")
        return times
