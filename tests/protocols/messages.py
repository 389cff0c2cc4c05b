"""Messages of each protocol, and one example conversation for each with what it should give."""

import socket
import struct
from struct import pack

from tests.protocols.wire import CLIENT_MAC, datagram, ethernet, talk

SECRET = b"hunter2"  # stands wherever a password, a token or a value goes


def counted(text, layout=">H"):
    return pack(layout, len(text)) + text


def modbus(function, *numbers, tail=b"", unit=1, transaction=1):
    return pack(">HH", transaction, 0) + counted(pack(f">BB{len(numbers)}H", unit, function, *numbers) + tail)


def mqtt(first, body):
    size, head = len(body), bytes([first])
    while size >= 128:
        head, size = head + bytes([size & 127 | 128]), size >> 7
    return head + bytes([size]) + body


def connect(client, version=4):
    head = counted(b"MQIsdp" if version == 3 else b"MQTT") + bytes([version, 0xC2, 0, 60])
    properties = counted(b"\x15" + counted(SECRET), "B") if version == 5 else b""
    return mqtt(0x10, head + properties + counted(client) + counted(b"user") + counted(SECRET))


def publish(topic, payload=SECRET):
    return mqtt(0x30, counted(topic) + payload)


def subscribe(*filters, properties=b""):
    return mqtt(0x82, b"\0\1" + properties + b"".join(counted(text) + b"\0" for text in filters))


def name(text):
    return b"".join(counted(label, "B") for label in text.split(b".")) + b"\0"


def dns(asked, *answers, flags=0x100):
    question = name(asked) + b"\0\1\0\1" if asked else b""
    records = b"".join(owner + pack(">HHI", kind, 1, 60) + counted(body) for owner, kind, body in answers)
    return pack(">6H", 7, flags, bool(asked), len(answers), 0, 0) + question + records


def dhcp(kind, host=b"", wanted="0.0.0.0"):
    head = bytes([2 if kind in (2, 5, 6) else 1, 1, 6, 0]) + bytes(24) + CLIENT_MAC[:5] + b"\x77"
    options = bytes([53, 1, kind, 0, 50, 4]) + socket.inet_aton(wanted) + b"\x0c" + counted(host, "B")
    return head.ljust(236, b"\0") + b"\x63\x82\x53\x63" + options + b"\xff"


def hello(host, padding=0):
    extensions = b"\0\x33" + counted(bytes(padding)) + b"\0\0" + counted(counted(b"\0" + counted(host)))
    body = b"\3\3" + bytes(32) + counted(bytes(32), "B") + counted(b"\x13\1") + b"\1\0" + counted(extensions)
    return b"\x16\3\1" + counted(b"\1\0" + counted(body))


def http(line, *headers, body=b""):
    return b"\r\n".join([line + b" HTTP/1.1", b"Host: Cam.example", *headers, b"", body])


def s7(kind, parameters, data=b"", error=b""):
    body = b"\2\xf0\x80\x32" + pack(">BHHHH", kind, 0, 9, len(parameters), len(data)) + error + parameters + data
    return pack(">HH", 0x300, 4 + len(body)) + body


def s7_item(area, block, byte, words):
    return pack(">4BHHI", 0x12, 10, 0x10, 4, words, block, area << 24 | byte << 3)


def _with_crc(block):
    crc = 0
    for bit in (byte >> shift & 1 for byte in block for shift in range(8)):
        crc = crc >> 1 ^ (0xA6BC if (crc ^ bit) & 1 else 0)
    return block + pack("<H", crc ^ 0xFFFF)


def dnp3(function, body=b"", transport=0xC0):
    data = bytes([transport, 0xC1, function]) + body
    head = b"\5\x64" + pack("<BBHH", 5 + len(data), *((0xC4, 10, 1) if function < 129 else (0x44, 1, 10)))
    return b"".join(map(_with_crc, [head, *(data[at : at + 16] for at in range(0, len(data), 16))]))


def iec104(kind, cause, point):
    return b"\x68" + counted(bytes(4) + pack("<BBHHI", kind, 1, cause, 3, point), "B")


def enip(cip, command=0x6F):
    item = b"\xb2\0" + counted(cip, "<H") if command == 0x6F else b"\xb1\0" + counted(b"\1\0" + cip, "<H")
    body = bytes(6) + b"\2\0" + bytes(4) + item
    return pack("<HH20x", command, len(body)) + body


def cip(service, path, body=b""):
    return bytes([service, len(path) // 2]) + path + body


def tag(text):
    return b"\x91" + counted(text, "B") + bytes(len(text) % 2)


def several(*services):
    places = [2 + 2 * len(services) + sum(map(len, services[:index])) for index in range(len(services))]
    return cip(0x0A, b"\x20\2\x24\1", pack(f"<{len(places) + 1}H", len(places), *places) + b"".join(services))


def routed(service):
    return cip(0x52, b"\x20\6\x24\1", b"\7\xe9" + counted(service, "<H") + b"\1\0\1\0")


def bacnet(apdu, network=b"\4"):
    return b"\x81\x0a" + pack(">H", 5 + len(network) + len(apdu)) + b"\1" + network + apdu


def opcua(service, body, chunk=b"F"):
    rest = pack("<4I", 1, 1, 5, 5) + pack("<BBH", 1, 0, service) + body
    return b"MSG" + chunk + pack("<I", 8 + len(rest)) + rest


def opcua_request(service, body, chunk=b"F"):
    header = b"\5\1\0" + counted(SECRET, "<I") + bytes(16) + b"\xff" * 4 + bytes(4) + bytes(3)
    return opcua(service, header + body, chunk)


def opcua_write(*nodes):
    value = b"\x0d\0\0\0" + b"\xff" * 4 + b"\x05\x0c" + counted(SECRET, "<I") + bytes(8)
    return opcua_request(673, pack("<I", len(nodes)) + b"".join(node + value for node in nodes))


def dcp(service, kind, *blocks):
    body = b"".join(pack(">H", option) + counted(value) + bytes(len(value) % 2) for option, value in blocks)
    return ethernet(0x8892, pack(">HBBIH", 0xFEFD, service, kind, 1, 0) + counted(body), kind == 1)


def goose(state, block=b"relay1/LLN0$GO$trip"):
    pdu = b"\x80" + counted(block, "B") + b"\x81\1\x64\x85\2" + pack(">H", state) + b"\xab" + counted(SECRET, "B")
    return ethernet(0x88B8, bytes(8) + b"\x61\x81" + counted(pdu, "B"))


def lldp(*fields):
    return ethernet(
        0x88CC, b"".join(struct.pack(">H", kind << 9 | len(value)) + value for kind, value in fields) + b"\0\0"
    )


_CROB = b"\x0c\1\x28\2\0" + b"\7\0" + SECRET.ljust(11, b"\0") + b"\x09\0" + bytes(11)
_SET_POINT = b"\x0c" + pack(">I", 2 << 22 | 5)
_VALUE = b"\x75\x08\0" + SECRET + b"\x0c\0\0\0\x09\x19\x09\x11"  # holds what looks like an object and a property
_CHUNKS = b"17\r\nGET /hunter2 HTTP/1.1\r\n\r\n0\r\n\r\n"

# Port, then the messages of client and server in turn, then their words.
TCP_EXAMPLES = {
    "modbus": (
        502,
        [
            modbus(3, 100, 10), modbus(3, tail=counted(SECRET, "B")),
            modbus(6, 104, 9999), modbus(0x86, tail=b"\2"),
            modbus(15, 8, 2, tail=b"\1\3", unit=5) + modbus(23, 1, 1, 50, 2, tail=b"\4abcd") + modbus(8, 4, 0),
        ],
        [
            "read holding registers 100 to 109", "wrote holding register 104", "refused: wrote holding register 104",
            "wrote coils 8 to 9 of unit 5", "wrote holding registers 50 to 51", "forced listen-only mode",
        ],
    ),
    "mqtt": (
        1883,
        [
            connect(b"line5"), mqtt(0x20, b"\0\5"),
            publish(b"plant/line5/temp") + publish(b"twin/get?sig=" + SECRET) + subscribe(b"a/+", b"#"),
            mqtt(0x90, b"\0\1\0\x80") + publish(b"a/b"),
            mqtt(0xC0, b""),
        ],
        [
            "connected as line5", "refused: connected", "published to plant/line5/temp", "published to twin/get",
            "subscribed to a/+", "subscribed to #", "refused: subscribed", "delivered a message on a/b", 'sent "ping"',
        ],
    ),
    "dns": (
        53,
        [
            counted(dns(b"A.example")) + counted(dns(b"zone.example", flags=0x2800)),
            counted(dns(b"a.example", flags=0x8183)),
        ],
        ["looked up a.example", "updated the zone zone.example", "refused: looked up a.example"],
    ),
    "tls": (
        443,
        [hello(b"API.vendor.example", 1700), b"\x15\3\3\0\2\2\x70", b"\x17\3\3" + counted(SECRET)],
        ["connected to api.vendor.example", "refused: connected"],
    ),
    "http": (
        80,
        [
            http(b"GET /live.jpg?password=" + SECRET, b"Authorization: Basic " + SECRET), b"HTTP/1.1 401 No\r\n\r\n",
            http(b"POST /login;jsessionid=" + SECRET, b"content-LENGTH: 25", body=b"GET /hunter2 HTTP/1.1\r\n\r\n")
            + http(b"PUT /api/" + SECRET * 4 + b"/lights/1", b"Transfer-Encoding: chunked", body=_CHUNKS)
            + http(b"DELETE http://admin:" + SECRET + b"@plc.example:81/log=" + SECRET)
            + http(b"CONNECT far.example:443"),
        ],
        [
            "fetched cam.example/live.jpg", "refused: fetched an unknown object", "posted to cam.example/login",
            "replaced cam.example/api/*/lights/1", "deleted plc.example:81/log",
            "asked for a tunnel to far.example:443",
        ],
    ),
    "s7comm": (
        102,
        [
            s7(1, b"\4\3" + s7_item(0x84, 7, 10, 2) + s7_item(0x83, 0, 3, 1) + b"\x12\7\xb0\1\2\0\x09\0\6"),
            s7(3, b"\4\2", b"\xff\4", b"\0\0"),
            s7(1, b"\5\1" + s7_item(0x84, 7, 10, 1), SECRET), s7(3, b"\5\1", b"\3", b"\0\0"),
            s7(1, b"\x1a" + bytes(7) + b"\x09_0800001P") + s7(1, b"\x29" + bytes(5) + b"\x09P_PROGRAM")
            + s7(7, b"\0\1\x12\4\x11\x45\1\0", SECRET) + s7(7, b"\0\1\x12\4\x11\x47\2\0"),
        ],
        [
            "read DB7 bytes 10 to 13", "read flag bytes 3 to 4", "read DB9 bytes 6 to 7", "wrote DB7 bytes 10 to 11",
            "refused: wrote DB7 bytes 10 to 11", "began a program download of block OB1", "stopped the PLC",
            "sent a password", "set the clock",
        ],
    ),
    "dnp3": (
        20000,
        [
            dnp3(1, b"\x3c\2\6\x1e\1\0\3\5"), dnp3(129, b"\0\0"),
            dnp3(13), dnp3(129, b"\0\1") + dnp3(130, b"\0\0"),
            dnp3(5, _CROB) + dnp3(14, transport=0x81),
        ],
        [
            "read class 1 data of outstation 10", "read analog inputs 3 to 5 of outstation 10",
            "ordered a cold restart of outstation 10", "refused: ordered a cold restart of outstation 10",
            "operated relay output 7 of outstation 10", "operated relay output 9 of outstation 10",
        ],
    ),
    "iec104": (
        2404,
        [
            b"\x68\4\7\0\0\0" + iec104(100, 6, 0), iec104(100, 7, 0) + iec104(1, 20, 5),
            iec104(45, 6, 70000), iec104(45, 0x47, 70000), iec104(63, 6, 2),
        ],
        [
            "interrogated station 3", "switched point 70000 of station 3",
            "refused: switched point 70000 of station 3", "set point 2 of station 3",
        ],
    ),
    "enip": (
        44818,
        [
            pack("<HH20x", 0x63, 0) + enip(cip(0x10, b"\x21\0\x01\3\x24\1\x30\5", SECRET)), enip(b"\x90\0\x0f\0"),
            enip(routed(several(cip(0x4C, tag(b"Tank") + tag(b"Level")), cip(0x4D, tag(b"Valve") + b"\x28\3", SECRET))))
            + enip(cip(0x4E, b"\x20\6\x24\1")) + enip(cip(0x52, tag(b"Big"), bytes(6)), 0x70)
            + enip(cip(0x4B, b"\x20\x67\x24\1", b"\7" + bytes(6) + b"\x0f\0\1\0\xaa" + SECRET)),
        ],
        [
            "asked for the identity", "wrote class 769 instance 1 attribute 5",
            "refused: wrote class 769 instance 1 attribute 5", "read Tank.Level", "wrote element 3 of Valve",
            'sent "forward close" for class 6 instance 1', "read Big", "wrote over PCCC",
        ],
    ),
    "opcua": (
        4840,
        [
            b"HELF\x20\0\0\0" + bytes(24) + opcua_write(b"\3\2\0" + counted(b"Pump.Speed", "<I"), b"\1\2\x39\x30"),
            opcua(676, bytes(17) + b"\xff" * 4 + bytes(3) + pack("<II", 1, 0x803B0000)),
            opcua_request(712, b"\1\0\0\0" + b"\0\x55" + b"\2\3\0\x70\x11\1\0" + bytes(4))
            + opcua_request(631, bytes(12) + b"\1\0\0\0\0\x54", b"C") + opcua_write(b"\0\1"),
        ],
        [
            "wrote Pump.Speed", "wrote node ns=2;i=12345", "refused: wrote an unknown object",
            "called node ns=3;i=70000", "read node ns=0;i=84",
        ],
    ),
}  # fmt: skip
EXAMPLES = {name: (talk(port, *messages), words) for name, (port, messages, words) in TCP_EXAMPLES.items()} | {
    "mdns": ([datagram(5353, dns(b"printer.local", flags=0))], ["looked up printer.local"]),
    "dhcp": (
        [datagram(67, dhcp(1, b"press-3"), False, 68), *(datagram(67, dhcp(kind), True, 68) for kind in (2, 6))],
        ['sent "discover" for press-3', "offered an address", 'refused: sent "request"'],
    ),
    "bacnet": (
        [
            datagram(47808, bacnet(b"\x10\x08", b"\x20\xff\xff\0\xff")),
            datagram(47808, bacnet(b"\0\5\1\x0f" + _SET_POINT + b"\x19\x55\x3e" + _VALUE + b"\x3f")),
            datagram(47808, bacnet(b"\x50\1\x0f\x91\2\x91\x28"), True),
            datagram(47808, bacnet(b"\0\5\2\x0e" + _SET_POINT + b"\x1e\x09\x4d\x09\x1c\x1f", b"\x24\0\x0c\1\x2a\xff")),
            datagram(47808, bacnet(b"\0\5\3\x14\x09\0\x1d\x08\0" + SECRET)),
            datagram(47808, bacnet(b"\x08\5\4\1\4\x0f" + _SET_POINT)),  # a later segment
        ],
        [
            "searched for devices", "wrote present value of analog value 5",
            "refused: wrote present value of analog value 5", "read name of analog value 5 of 000c:2a",
            "read property 28 of analog value 5 of 000c:2a", "reinitialised a device",
        ],
    ),
    "coap": (
        [
            datagram(5683, b"\x41\3\0\1t\xb4lamp\x0d\1a-long-segment\x47" + SECRET + b"\xff" + SECRET),
            datagram(5683, b"\x61\x81\0\1t", True),
        ],
        ["replaced /lamp/a-long-segment", "refused: replaced an unknown object"],
    ),
    "profinet": (
        [
            dcp(5, 0, (0xFFFF, b"")),
            dcp(4, 0, (0x0202, b"\0\1press-3"), (0x0102, bytes(14)), (0x0502, b"\0\0")),
            dcp(4, 1, (0x0504, b"\2\2\5")),
            dcp(4, 0, (0x0506, b"\0\4")),
            ethernet(0x8892, b"\x80\0" + SECRET * 6),
        ],
        [
            "searched for stations", "sent a DCP Set of press-3", "sent a DCP Set of the IP address",
            "refused: sent a DCP Set", "ordered a factory reset",
        ],
    ),
    "goose": (
        [goose(300), goose(300), goose(301), goose(301), goose(2)],
        [
            "began to publish relay1/LLN0$GO$trip", "published a new state of relay1/LLN0$GO$trip",
            "went back to an earlier state number of relay1/LLN0$GO$trip",
        ],
    ),
    "lldp": ([lldp((1, b"\4" + CLIENT_MAC), (5, b"switch-2"), (6, SECRET))], []),
}  # fmt: skip
