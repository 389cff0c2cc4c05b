"""The operation record. It never holds a payload's values, a password, a token or a query string."""

import numpy as np

PROTOCOLS = (
    "", "modbus", "mqtt", "dns", "mdns", "dhcp", "tls", "http", "s7comm", "dnp3", "iec104", "enip", "bacnet", "opcua",
    "coap", "profinet", "goose", "lldp",
)  # fmt: skip
# These numbers, and each protocol's variants, end up in the state folder: add new ones at the end.
MODBUS, MQTT, DNS, MDNS, DHCP, TLS, HTTP, S7COMM, DNP3, IEC104, ENIP, BACNET, OPCUA, COAP = range(1, 15)
PROFINET, GOOSE, LLDP = range(15, 18)

EFFECTS = ("other", "read", "write", "control")
OTHER, READ, WRITE, CONTROL = range(4)

REQUEST = 0
REFUSAL = 1  # made from the reply, yet src is the requester; it has the request's object where that is known
ADDRESS_NAME = 2  # the dest address is called `text`; src asked for that name (DNS) or announced it (mDNS)
OWN_NAME = 3  # src calls itself `text`; only its MAC address may be known

UNKNOWN_CODE = 0xFFFF  # of a refusal whose request wasn't seen
VARIANTS, CODES = 16, 1024  # later codes have the effect OTHER
TEXT_SIZE = 128

FIELDS = [
    ("time", "f8"),
    *((name, "u8") for name in ("src_hi", "src_lo", "dest_hi", "dest_lo", "src_mac", "dest_mac")),
    ("text_hash", "u8"),  # of the text before it was cut to fit; 0 if there is none
    ("space", "u4"),  # what addresses count within, such as a unit's holding registers; each parser packs its own
    ("address", "u4"),
    ("count", "u4"),  # of addresses from `address` on; 0 if the object has no address
    ("src_port", "u2"),
    ("dest_port", "u2"),
    ("proto", "u2"),
    ("vlan", "u2"),
    ("code", "u2"),  # the protocol's own number for the operation
    ("status", "u2"),  # the protocol's own reason for a refusal
    ("text_size", "u2"),  # before it was cut to fit
    ("protocol", "u1"),
    ("variant", "u1"),  # tells apart operations that share a code: (protocol, code, variant) names one
    ("effect", "u1"),
    ("kind", "u1"),
    ("item", "u1"),  # a request for several objects gives a record for each, counted from 0
    # The server sent this request on a client's behalf: a broker's delivery, a DHCP offer, a PLC fetching a download.
    # The service's port is then `src_port`, and the sender is seldom the one to blame.
    ("from_server", "?"),
]
# `text` is hostile. Host names are in lower case and lose their start if too long; other texts lose their end.
OPERATION = np.dtype([*FIELDS, ("text", f"S{TEXT_SIZE}")], align=True)
NO_OPERATIONS = np.zeros(0, OPERATION)
