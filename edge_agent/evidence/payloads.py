"""The few industrial messages whose payload may be stored. All else could hold a secret, so it keeps only headers.

Each function gives the size of the message that starts a TCP payload, if it is on the list, and its operation's code.
"""

import numpy as np

from edge_agent.protocols.octets import be16, routine, u8


def _table(*codes: int) -> np.ndarray:
    return np.isin(np.arange(256), codes)


_MODBUS = _table(1, 2, 3, 4, 5, 6, 8, 15, 16, 17, 22, 23, 43)  # not files, nor vendors' functions, which log in
_S7 = _table(0x04, 0x05, 0x1A, 0x1C, 0x1D, 0x1F, 0x28, 0x29, 0xF0)  # not program blocks, nor user data's passwords
_IEC104 = _table(*range(1, 41), *range(45, 65), 70, *range(100, 114))  # not authentication, nor files
_DNP3 = _table(1, 3, 4, 5, 6, 13, 14, 17, 18, 20, 21)  # not writes and responses, which also carry files


@routine
def storable(payload: np.ndarray, port: int) -> tuple[int, int]:
    if port == 502 and len(payload) >= 8:
        is_listed = be16(payload, 2) == 0 and 2 <= be16(payload, 4) <= 254 and _MODBUS[u8(payload, 7) & 0x7F]
        return (6 + be16(payload, 4)) * is_listed, u8(payload, 7)
    if port == 102 and len(payload) >= 20 and be16(payload, 0) == 0x0300 and u8(payload, 7) == 0x32:
        kind = u8(payload, 8)  # a job, or its answer with two more bytes of header
        code = u8(payload, 17 if kind == 1 else 19)
        return be16(payload, 2) * ((kind == 1 or kind == 3) and _S7[code]), code
    if port == 2404 and len(payload) >= 7 and u8(payload, 0) == 0x68 and not u8(payload, 2) & 1:
        return (2 + u8(payload, 1)) * _IEC104[u8(payload, 6)], u8(payload, 6)
    if port == 20000 and len(payload) >= 13 and be16(payload, 0) == 0x0564 and u8(payload, 10) >= 0xC0:
        body = u8(payload, 2) - 5  # each 16 bytes of it have a checksum
        return (10 + body + (body + 15) // 16 * 2) * (body >= 3 and _DNP3[u8(payload, 12)]), u8(payload, 12)
    return 0, 0
