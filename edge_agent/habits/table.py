"""A row for each device, peer and service: how often and how large, both as learned and since the last refit.

Flows are tallied as they come, into the row's `recent` part. `learn` merges that part into the learned one.
"""

import numpy as np

from edge_agent.compiled import kernel
from edge_agent.features.catalog import GROWING, MEASURE_NAMES
from edge_agent.features.services import hashed, is_probe
from edge_agent.flows.record import SYN, TCP
from edge_agent.processor import AHEAD, prefetch
from edge_agent.rows import Rows, highest

MAX_HABITS = 1 << 18
MEMORY_SECONDS = 35 * 86400.0  # long enough for a monthly job to stay known
_LIFETIMES = np.array([86400.0, 8 * 86400.0, MEMORY_SECONDS], np.float32)  # by how often a row has shown its worth
UNIT = 2048  # measures are logarithms below 32, stored in 16 bits
_AVERAGED_FLOWS = 256
_COUNT = len(MEASURE_NAMES)

# All tables of habits begin so. Times are the site's age.
HABIT_FIELDS = [
    ("key", "u8"),
    ("source", "u8"),
    ("peer", "u8"),
    ("case", "u8"),  # the latest case that it was part of, or 0
    ("first", "f4"),
    ("last", "f4"),
    ("count", "u4"),  # as learned; 0 while the habit is new
    ("recent_count", "u4"),
    ("service", "u4"),
    ("is_pinned", "?"),  # from the operator's calibration, so never forgotten
]
HABIT = np.dtype(
    [
        *HABIT_FIELDS,
        ("from_outside", "?"),
        ("to_outside", "?"),
        ("peer_hi", "u8"),
        ("peer_lo", "u8"),
        ("opens", "f4"),  # the share of its flows that begin a TCP connection
        ("starts", "f4"),  # that begin any conversation
        ("probes", "f4"),  # and that carry nothing or get no answer
        ("high", "u2", _COUNT),
        ("high_before", "u2", _COUNT),  # of the MEMORY_SECONDS before those of `high`
        ("recent_high", "u2", _COUNT),
        ("mean", "u2", _COUNT),
        ("deviation", "u2", _COUNT),
        ("rise", "u2", len(GROWING)),  # how far the device's range on this service has crept up
    ],
    align=True,
)


class Habits(Rows):
    def __init__(self, dtype: np.dtype = HABIT, limit: int = MAX_HABITS) -> None:
        super().__init__(dtype, limit)
        self.dropped = 0  # learned habits, for lack of room

    def make_room(self, count: int) -> None:
        """Drops the least valuable rows: new before learned, seldom before often, old before recent."""
        if self.room < count:
            rows = self.all
            flows = np.minimum(rows["count"] + rows["recent_count"], 8).astype(np.uint8)
            standing = flows | rows["is_pinned"] * np.uint8(16) | (rows["count"] > 0) * np.uint8(32)
            is_kept = highest(standing * 2.0**32 + rows["last"], len(rows) - count - self.limit // 16)
            self.dropped += int(np.count_nonzero(rows["count"][~is_kept] > 1))
            self.keep(is_kept)

    def learn(self, is_learned: np.ndarray, is_refused: np.ndarray) -> None:
        """Merges the recent part of some rows, and discards that of others."""
        rows, is_done = self.all, is_learned | is_refused
        np.maximum(rows["high"], rows["recent_high"], out=rows["high"], where=is_learned[:, None])
        rows["count"] = np.minimum(rows["count"] + rows["recent_count"] * is_learned, 1 << 31)
        rows["recent_high"][is_done], rows["recent_count"][is_done] = 0, 0
        rows["case"][is_done & (rows["count"] > 0)] = 0

    def forget(self, age: float, age_before: float, is_open_ended: np.ndarray) -> None:
        """Drops the rows that have outlived their last use, and ranges unreached for one or two MEMORY_SECONDS.

        Rows of which there is no end, such as those of outside sources or topics, earn their lifetime by coming back.
        """
        rows = self.all
        if age // MEMORY_SECONDS > age_before // MEMORY_SECONDS:
            is_free = ~rows["is_pinned"][:, None]
            np.copyto(rows["high_before"], rows["high"], where=is_free)
            np.copyto(rows["high"], 0, where=is_free)
        worth = rows["count"] + rows["recent_count"] + (rows["last"] > rows["first"])
        lifetimes = np.where(is_open_ended, _LIFETIMES.take(worth, mode="clip"), _LIFETIMES[-1])
        self.keep(rows["is_pinned"] | (age - rows["last"] < lifetimes))


def habit_keys(seen: np.ndarray) -> np.ndarray:
    return hashed(hashed(seen["src"]["device"], seen["service"]), seen["dest"]["device"])


def tally(
    habits: Habits,
    seen: np.ndarray,
    ages: np.ndarray,
    cases: np.ndarray | None = None,
    is_forged: np.ndarray | None = None,
) -> None:
    """A flow that `is_forged` begins no row."""
    keys, cases = habit_keys(seen), np.zeros(len(seen), np.uint64) if cases is None else cases
    wanted = keys if is_forged is None else keys[~is_forged]
    habits.make_room(len(wanted))
    places = habits.place(wanted)
    if len(wanted) < len(keys):
        places = habits.find(keys)
    _tally(habits.table[0], places, seen, np.ascontiguousarray(ages), cases, is_probe(seen))


@kernel
def _tally(
    habits: np.ndarray, places: np.ndarray, seen: np.ndarray, ages: np.ndarray, cases: np.ndarray, probes: np.ndarray
) -> None:
    for index in range(len(seen)):
        prefetch(habits, max(places[min(index + AHEAD // 4, len(seen) - 1)], 0))
        if places[index] < 0:
            continue
        one, habit = seen[index], habits[places[index]]
        flow, source, peer = one["flow"], one["src"]["device"], one["dest"]["device"]
        if habit["source"] == 0:
            habit["source"], habit["peer"], habit["service"], habit["first"] = source, peer, one["service"], ages[index]
        habit["from_outside"], habit["to_outside"] = one["src"]["is_outside"], one["dest"]["is_outside"]
        habit["peer_hi"], habit["peer_lo"], habit["last"] = flow["dest_hi"], flow["dest_lo"], ages[index]
        habit["recent_count"] += 1
        if cases[index]:
            habit["case"] = cases[index]
        weight = np.float32(1 / min(habit["count"] + habit["recent_count"], _AVERAGED_FLOWS))
        opens = flow["proto"] == TCP and flow["src_flags"] & SYN != 0
        habit["opens"] += weight * (opens - habit["opens"])
        habit["starts"] += weight * ((not flow["continued"]) - habit["starts"])
        habit["probes"] += weight * (probes[index] - habit["probes"])
        for column in range(_COUNT):
            value = min(one["measures"][column] * np.float32(UNIT), np.float32(65534))
            habit["recent_high"][column] = max(habit["recent_high"][column], np.uint16(value + 1))
            step = value - np.float32(habit["mean"][column])
            habit["mean"][column] = np.uint16(np.float32(habit["mean"][column]) + weight * step + 0.5)
            variance = (1 - weight) * (np.float32(habit["deviation"][column]) ** 2 + weight * step * step)
            habit["deviation"][column] = np.uint16(np.sqrt(variance) + 0.5)
