"""Modbus/TCP. The code is the function; the space is unit << 8 | table. Addresses count from 0, as on the wire."""

import numpy as np

from edge_agent.protocols.octets import INVALID, MORE, be16, peek, routine, u8
from edge_agent.protocols.output import refusal, request

RESTART, LISTEN_ONLY, CHANGE_DIAGNOSTICS = 1, 2, 3  # variants of function 8
_TABLES = ("", "coil", "discrete input", "holding register", "input register", "file")
_COIL, _DISCRETE_INPUT, _HOLDING_REGISTER, _INPUT_REGISTER, _FILE = range(1, 6)


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    if len(start) < 6:
        return MORE
    # The standard allows 254 bytes, but Schneider's function 90 sends more.
    is_valid = be16(start, 2) == 0 and 2 <= be16(start, 4) <= 2048 and peek(start, 7) != 0
    return 6 + be16(start, 4) if is_valid else INVALID


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    if len(message) < 8:
        return
    out["ticket"], function = be16(message, 0), u8(message, 7)
    if not stream["from_client"]:
        if function > 0x80 and len(message) > 8:
            refusal(out, stream, function - 0x80, u8(message, 8))
        return
    variant, table, at, is_single = 0, 0, 8, function == 5 or function == 6 or function == 22 or function == 24
    if function == 1 or function == 5 or function == 15:
        table = _COIL
    elif function == 2 or function == 4:
        table = _DISCRETE_INPUT if function == 2 else _INPUT_REGISTER
    elif function == 3 or function == 16 or function == 23 or is_single:
        table, at = _HOLDING_REGISTER, 12 if function == 23 else 8  # of 23's two ranges, the one that it writes
    elif function == 20 or function == 21:
        table, at, is_single = _FILE, 10, True
    elif function == 8 and len(message) >= 10:
        test = be16(message, 8)
        changes = test == 3 or test == 10 or test == 20
        variant = RESTART if test == 1 else LISTEN_ONLY if test == 4 else CHANGE_DIAGNOSTICS if changes else 0
    unit = u8(message, 6) << 8
    if table and len(message) >= at + (2 if is_single else 4):
        request(out, stream, function, 0, unit | table, be16(message, at), 1 if is_single else be16(message, at + 2))
    else:
        request(out, stream, function, variant, unit, 0, 0)


def describe(operation: np.void) -> str:
    (unit, table), first, count = divmod(int(operation["space"]), 256), int(operation["address"]), operation["count"]
    place = f"unit {unit}" if unit not in (0, 1, 255) else ""  # those three stand for the device itself
    if not count:
        return place
    span = f"{_TABLES[table]} {first}" if count == 1 else f"{_TABLES[table]}s {first} to {first + int(count) - 1}"
    return f"{span} of {place}" if place else span
