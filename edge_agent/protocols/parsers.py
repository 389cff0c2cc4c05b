"""Which parser gets a message. A protocol's file has these functions, as far as they apply:

recognise(start)             Whether a TCP segment on any port starts a client's message. Only for strong signatures.
measure(start, stream)       The size of the TCP message that starts here, or MORE, or INVALID.
parse(message, stream, out)  Writes its records with `output`. The message may be cut short, or be anything at all.
describe(operation)          Plain Python: a record's numeric object in words.
"""

import numpy as np

from edge_agent.compiled import inlined
from edge_agent.protocols import (
    bacnet,
    coap,
    dhcp,
    dnp3,
    dns,
    enip,
    goose,
    http,
    iec104,
    lldp,
    modbus,
    mqtt,
    opcua,
    profinet,
    s7comm,
    tls,
)
from edge_agent.protocols import record as r
from edge_agent.protocols.octets import routine, u8

TCP_PORTS = {
    53: r.DNS, 80: r.HTTP, 102: r.S7COMM, 443: r.TLS, 502: r.MODBUS, 1883: r.MQTT, 2404: r.IEC104, 4840: r.OPCUA,
    8080: r.HTTP, 8883: r.TLS, 20000: r.DNP3, 44818: r.ENIP,
}  # fmt: skip
UDP_PORTS = {
    53: r.DNS, 67: r.DHCP, 5353: r.MDNS, 5683: r.COAP, 20000: r.DNP3, 44818: r.ENIP,
    **dict.fromkeys(range(47808, 47824), r.BACNET),
}  # fmt: skip
DESCRIBERS = {
    r.MODBUS: modbus.describe, r.MQTT: mqtt.describe, r.S7COMM: s7comm.describe, r.DNP3: dnp3.describe,
    r.IEC104: iec104.describe, r.ENIP: enip.describe, r.BACNET: bacnet.describe, r.OPCUA: opcua.describe,
    r.PROFINET: profinet.describe,
}  # fmt: skip


@routine
def recognise(start: np.ndarray) -> int:
    """The protocol, or 0. Its first byte rules out nearly every other segment."""
    first = u8(start, 0) if len(start) >= 10 else 0
    if first == 0x16:
        return r.TLS * tls.recognise(start)
    if first == 0x10:
        return r.MQTT * mqtt.recognise(start)
    if first == 0x05:
        return r.DNP3 * dnp3.recognise(start)
    if first == 0x03:
        return r.S7COMM * s7comm.recognise(start)
    if ord("C") <= first <= ord("T"):
        return r.OPCUA if opcua.recognise(start) else r.HTTP * http.recognise(start)
    return 0


@inlined
def measure(start: np.ndarray, stream: np.void) -> int:
    protocol = stream["protocol"]
    if protocol == r.MODBUS:
        return modbus.measure(start, stream)
    if protocol == r.MQTT:
        return mqtt.measure(start, stream)
    if protocol == r.TLS:
        return tls.measure(start, stream)
    if protocol == r.HTTP:
        return http.measure(start, stream)
    if protocol == r.S7COMM:
        return s7comm.measure(start, stream)
    if protocol == r.DNP3:
        return dnp3.measure(start, stream)
    if protocol == r.IEC104:
        return iec104.measure(start, stream)
    if protocol == r.ENIP:
        return enip.measure(start, stream)
    if protocol == r.OPCUA:
        return opcua.measure(start, stream)
    return dns.measure(start, stream)


@inlined
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    protocol = stream["protocol"]
    if protocol == r.MODBUS:
        modbus.parse(message, stream, out)
    elif protocol == r.MQTT:
        mqtt.parse(message, stream, out)
    elif protocol == r.DNS or protocol == r.MDNS:
        dns.parse(message, stream, out)
    elif protocol == r.DHCP:
        dhcp.parse(message, stream, out)
    elif protocol == r.TLS:
        tls.parse(message, stream, out)
    elif protocol == r.HTTP:
        http.parse(message, stream, out)
    elif protocol == r.S7COMM:
        s7comm.parse(message, stream, out)
    elif protocol == r.DNP3:
        dnp3.parse(message, stream, out)
    elif protocol == r.IEC104:
        iec104.parse(message, stream, out)
    elif protocol == r.ENIP:
        enip.parse(message, stream, out)
    elif protocol == r.BACNET:
        bacnet.parse(message, stream, out)
    elif protocol == r.OPCUA:
        opcua.parse(message, stream, out)
    elif protocol == r.COAP:
        coap.parse(message, stream, out)
    elif protocol == r.PROFINET:
        profinet.parse(message, stream, out)
    elif protocol == r.GOOSE:
        goose.parse(message, stream, out)
    elif protocol == r.LLDP:
        lldp.parse(message, stream, out)
