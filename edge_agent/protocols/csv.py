"""Requests as CSV, a row for each. No cell can pass for a formula in a spreadsheet or a command in a terminal."""

from functools import lru_cache

import numpy as np

from edge_agent.flows.record import ARP, address_text, mac_text
from edge_agent.protocols import words
from edge_agent.protocols.record import EFFECTS, REQUEST

HEADER = b"time,src_ip,src_port,dest_ip,dest_port,protocol,code,operation,effect,object,src_mac,dest_mac\n"

_ENDS = ["proto", "src_hi", "src_lo", "src_port", "dest_hi", "dest_lo", "dest_port", "src_mac", "dest_mac"]
_WHAT = ["protocol", "code", "variant", "space", "address", "count", "text_hash"]


def request_rows(operations: np.ndarray) -> bytes:
    requests = operations[operations["kind"] == REQUEST]
    whats, known = requests[_WHAT].tolist(), {}
    for index, what in enumerate(whats):
        if what not in known:
            request = requests[index]
            name, effect = _cell(words.operation_name(request)), EFFECTS[request["effect"]]
            known[what] = f"{words.protocol_name(request)},{request['code']},{name},{effect}", words.object_of(request)
    firsts = np.flatnonzero(requests["item"] == 0).tolist()
    times, ends, rows = requests["time"].tolist(), requests[_ENDS].tolist(), []
    for first, end in zip(firsts, [*firsts[1:], len(requests)], strict=False):
        objects = "; ".join([known[what][1] for what in whats[first:end]])
        addresses, macs = _ends(*ends[first])
        rows.append(f"{times[first]:.6f},{addresses},{known[whats[first]][0]},{_cell(objects)},{macs}\n")
    return "".join(rows).encode()


@lru_cache(1 << 14)
def _ends(proto: int, *fields: int) -> tuple[str, str]:
    ends = (f"{address_text(hi, lo) if proto < ARP else ''},{port}" for hi, lo, port in (fields[:3], fields[3:6]))
    return ",".join(ends), ",".join(map(mac_text, fields[6:]))


@lru_cache(1 << 14)
def _cell(text: str) -> str:
    """Where a semicolon separates cells, spreadsheets may start one after it, so those places are guarded too."""
    text = ";".join(f"'{part}" if part.lstrip(' "').startswith(tuple("=+-@")) else part for part in text.split(";"))
    return '"{}"'.format(text.replace('"', '""')) if any(mark in text for mark in ',";') else text
