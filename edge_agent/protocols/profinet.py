"""PROFINET DCP. The code is the service; the space is option << 8 | suboption, and the text is a station's name.

Cyclic frames and alarms are only flows.
"""

import numpy as np

from edge_agent.protocols.octets import be16, routine, u8
from edge_agent.protocols.output import own_name, refusal, request, set_text

FACTORY_RESET = 1
_FIRST_FRAME, _LAST_FRAME, _SET, _HELLO = 0xFEFC, 0xFEFF, 4, 6
_NAME, _START, _END, _RESULT, _RESET, _RESET_TO_FACTORY = 0x0202, 0x0501, 0x0502, 0x0504, 0x0505, 0x0506
_OPTIONS = {0x0102: "the IP address", 0x0103: "the IP address", _NAME: "the station name", 0x0503: "the signal light"}


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    if len(message) < 12 or not _FIRST_FRAME <= be16(message, 0) <= _LAST_FRAME:
        return
    service, is_reply = u8(message, 2), u8(message, 3) & 1
    at, last = 12, min(12 + be16(message, 10), len(message))
    while at + 4 <= last:
        option, end = be16(message, at), at + 4 + be16(message, at + 2)
        # A qualifier comes before the value, except in the filter of an Identify request.
        start = at + (6 if is_reply or service == _SET or service == _HELLO else 4)
        set_text(out, message, start, end if option == _NAME else 0)
        if is_reply and option == _RESULT and at + 7 <= last and u8(message, at + 6):
            refusal(out, stream, service, u8(message, at + 6))
        elif is_reply or service == _HELLO:
            own_name(out, stream)
        elif option != _START and option != _END and (service == _SET or option == _NAME):
            is_reset = option == _RESET or option == _RESET_TO_FACTORY
            request(out, stream, service, FACTORY_RESET if is_reset else 0, option, 0, 0)
        at = end + end % 2
    if not is_reply and not out["item"]:
        out["text_size"] = 0
        request(out, stream, service, 0, 0, 0, 0)


def describe(operation: np.void) -> str:
    option = int(operation["space"])
    if not option or operation["text_size"]:
        return ""
    return _OPTIONS.get(option, f"option {option >> 8}.{option & 255}")
