"""What each device did, minute by minute: a row for each source, peer and service, within fixed limits.

A file holds an hour, and each of its lines a sealed minute, so damage costs only that minute.
"""

import base64
import io
from collections.abc import Container, Iterator
from contextlib import suppress
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.events import eve_time
from edge_agent.evidence.folders import append, trim
from edge_agent.features.services import hashed, service_text
from edge_agent.flows.record import address_text, is_in_network, joined, widened
from edge_agent.store.database import DAMAGE, seal, unseal

ROWS_A_MINUTE = 1000
MAX_BYTES, MAX_HOURS = 64 << 20, 30 * 24
MOST_ANSWERED = 5000

_ADDRESSES = ("src_hi", "src_lo", "dest_hi", "dest_lo")
_SUMS = ("flows", "packets", "bytes")
ROW = np.dtype([("time", "f8"), *((name, "u8") for name in ("source", "peer", "service", "case", *_ADDRESSES, *_SUMS))])


class History:
    def __init__(self, folder: Path) -> None:
        self._folder, self._minute = folder, 0
        self._rows, self._left_out = np.zeros(0, ROW), 0  # flows

    def add(self, seen: np.ndarray, cases: np.ndarray) -> None:
        """`seen` holds OBSERVATIONs."""
        if not len(seen):
            return
        flows, rows = seen["flow"], np.zeros(len(seen), ROW)
        rows["source"], rows["peer"], rows["service"] = seen["src"]["device"], seen["dest"]["device"], seen["service"]
        rows["time"], rows["case"], rows["flows"] = flows["start"], cases, 1
        for name in _ADDRESSES:
            rows[name] = flows[name]
        for name in ("packets", "bytes"):
            rows[name] = flows[f"src_{name}"] + flows[f"dest_{name}"]
        rows = _merged(joined([self._rows, rows]))
        if len(rows) > ROWS_A_MINUTE:  # a flood or a scan gives way to all else
            order = np.argsort(np.maximum(_crowding(rows["source"]), _crowding(rows["peer"])), kind="stable")
            self._left_out += int(rows["flows"][order[ROWS_A_MINUTE:]].sum())
            rows = rows.take(order[:ROWS_A_MINUTE])
        self._rows = rows

    def save(self, now: float, is_due: bool = False) -> None:
        """Once a minute. If the disk fails, that minute is lost."""
        if not (is_due or now // 60 != self._minute):
            return
        rows, left_out = self._rows, self._left_out
        self._minute, self._rows, self._left_out = int(now // 60), np.zeros(0, ROW), 0
        if len(rows):
            content, path = io.BytesIO(), self._folder / f"{int(now // 3600)}.minutes"
            np.save(content, rows)
            np.save(content, left_out)
            append(path, b"\n" + base64.b64encode(seal(content.getvalue())))
            trim(path, MAX_BYTES, MAX_HOURS)


def recall(folder: Path, device: int | str, start: float, end: float, incidents: Container[int]) -> dict[str, Any]:
    """By a device's id or by an address. If there are too many, those nearest the middle of the time are given."""
    found, left_out = np.zeros(0, ROW), 0
    for rows, lacking in _minutes(folder, start, end):
        if len(rows := rows.compress((rows["time"] >= start) & (rows["time"] <= end))):
            found, left_out = joined([found, rows.compress(_involves(rows, device))]), left_out + lacking
        if len(found) > MOST_ANSWERED:
            order = np.argsort(np.abs(found["time"] - (start + end) / 2))
            left_out += int(found["flows"][order[MOST_ANSWERED:]].sum())
            found = found.take(order[:MOST_ANSWERED])
    return {"rows": [_plain(row, incidents) for row in found.take(np.argsort(found["time"]))], "left_out": left_out}


def _involves(rows: np.ndarray, device: int | str) -> np.ndarray:
    if isinstance(device, int):
        return (rows["source"] == np.uint64(device)) | (rows["peer"] == np.uint64(device))
    return is_in_network(rows, "src", ip_network(device)) | is_in_network(rows, "dest", ip_network(device))


def _minutes(folder: Path, start: float, end: float) -> Iterator[tuple[np.ndarray, int]]:
    for hour in range(int(start // 3600), int(end // 3600) + 2):  # a row is written after its time
        with suppress(FileNotFoundError), (folder / f"{hour}.minutes").open("rb") as file:
            for line in file:
                with suppress(*DAMAGE):
                    content = io.BytesIO(unseal(base64.b64decode(line)))
                    yield widened(np.load(content), ROW), int(np.load(content))


def _plain(row: np.void, incidents: Container[int]) -> dict[str, Any]:
    return {
        "time": eve_time(row["time"]),
        **{f"{end}_ip": address_text(row[f"{end}_hi"], row[f"{end}_lo"]) for end in ("src", "dest")},
        "service": service_text(int(row["service"])),
        **{name: int(row[name]) for name in _SUMS},
        "incident": f"{row['case']:016x}" if int(row["case"]) in incidents else "",
    }


def _merged(rows: np.ndarray) -> np.ndarray:
    keys = hashed(hashed(rows["source"], rows["service"]), rows["peer"])
    order = np.argsort(keys)
    starts = np.flatnonzero(np.r_[True, np.diff(keys[order]) != 0])
    merged = rows.take(order[starts])
    for name, how in {"time": np.minimum, "case": np.maximum, **dict.fromkeys(_SUMS, np.add)}.items():
        merged[name] = how.reduceat(rows[name][order], starts)
    return merged


def _crowding(devices: np.ndarray) -> np.ndarray:
    """For each row, how many of the same device's come before it."""
    order, index = np.argsort(devices, kind="stable"), np.arange(len(devices))
    ranks = np.empty(len(devices), np.intp)
    ranks[order] = index - np.maximum.accumulate(index * np.r_[True, np.diff(devices[order]) != 0])
    return ranks
