"""The first bytes of application messages. Those for TCP come as (size, first bytes)."""

import struct

MQTT_PING = (2, b"\xc0\0"), (2, b"\xd0\0")
MQTT_PUBACK = 4, b"\x40\x02\0\x01"


def dns(ident, name, kind=1, answers=None, flags=0x8180):
    """A query, or with `answers` (a list of record data) its response."""
    question = b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + bytes([0, 0, kind, 0, 1])
    records = [struct.pack("!HHHIH", 0xC00C, kind, 1, 300, len(data)) + data for data in answers or []]
    header = struct.pack("!6H", ident, 0x100 if answers is None else flags, 1, len(records), 0, 0)
    return header + question + b"".join(records)


def dhcp(kind, ident, host):
    """Kinds: 1 discover, 2 offer, 3 request, 5 acknowledge."""
    from_server = kind in (2, 5)
    header = struct.pack("!4BI8x4s8x16s", 1 + from_server, 1, 6, 0, ident, host.ip * from_server, host.mac)
    return (header + bytes(192) + b"\x63\x82\x53\x63" + bytes([53, 1, kind, 255])).ljust(300, b"\0")


def tls(size, kind=23):
    size = max(int(size), 24)
    return size, struct.pack("!BHH", kind, 0x303, min(size - 5, 16384))


def mqtt_connect(name):
    body = b"\0\x04MQTT\x04\x02\0\x3c" + struct.pack("!H", len(name)) + name.encode()
    return 2 + len(body), bytes([0x10, len(body)]) + body


def mqtt_connack(code=0):
    return 4, bytes([0x20, 2, 0, code])


def mqtt_publish(size, qos=0):
    head, left = bytes([0x30 + 2 * qos]), (size := max(int(size), 12))
    while left:
        left, digit = divmod(left, 128)
        head += bytes([digit + 128 * bool(left)])
    return len(head) + size, head + b"\0\x06status" + b"\0\x01" * qos


def modbus(rng, registers, write=False):
    """A request and its response."""
    ident, span = rng.getrandbits(16), struct.pack("!HH", 0, registers)
    values = bytes([2 * registers]) + bytes(2 * registers)
    bodies = (b"\x10" + span + values, b"\x10" + span) if write else (b"\x03" + span, b"\x03" + values)
    return [(7 + len(body), struct.pack("!HHHB", ident, 0, 1 + len(body), 1) + body) for body in bodies]
