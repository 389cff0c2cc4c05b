"""Packets to operations: finds each packet's protocol and stream, and hands its messages to the parser."""

import numpy as np

from edge_agent.compiled import inlined, kernel, signed
from edge_agent.flows import record as flows
from edge_agent.flows.record import ACK, FIN, RST, SYN, TCP, UDP, joined
from edge_agent.processor import AHEAD, aligned_zeros, copy_record
from edge_agent.protocols import record as r
from edge_agent.protocols import streams
from edge_agent.protocols.actions import fill_effects
from edge_agent.protocols.octets import routine
from edge_agent.protocols.output import OUTPUT
from edge_agent.protocols.parsers import TCP_PORTS, UDP_PORTS, parse, recognise

_WATCHED = 255  # a TCP port on which a protocol was recognised, so its packets may belong to a stream
_HEAD_START = 86400.0  # in rank, of connections that last over those that are brief, closed or unproven


class Dissector:
    def __init__(self) -> None:
        self._ports = np.zeros((2, 1 << 16), np.uint8)
        for row, ports in zip(self._ports, (TCP_PORTS, UDP_PORTS), strict=True):
            row[list(ports)] = list(ports.values())
        self._table, self._out = aligned_zeros(1, streams.TABLE), np.zeros(1, OUTPUT)
        self._operations = self._out["operations"][0].view(r.OPERATION)
        fill_effects(self._out["effects"][0])

    def parse(self, data: np.ndarray, packets: np.ndarray) -> np.ndarray:
        """The OPERATIONs in packets that were decoded from `data`, in their order, as a new array."""
        return joined([self.parse_in_place(data, packets)])

    def parse_in_place(self, data: np.ndarray, packets: np.ndarray) -> np.ndarray:
        """The same, valid until the next call."""
        return self._operations[: _dissect(data, packets, self._ports, self._table, self._out)]

    @property
    def dropped(self) -> int:
        """Operations that were left out because one batch had too many."""
        return int(self._out["dropped"][0])


@kernel
def _dissect(data: np.ndarray, packets: np.ndarray, ports: np.ndarray, tables: np.ndarray, outs: np.ndarray) -> int:
    table, out = tables[0], outs[0]
    out["count"] = 0
    for first in range(0, len(packets), AHEAD):
        for chosen in table["ahead"][: streams.look_ahead(table, data, packets, first)]:
            _take(data, packets[chosen["index"]], chosen["key"], ports, table, out)
    return out["count"]


@inlined
def _take(data: np.ndarray, packet: np.void, key: np.uint64, ports: np.ndarray, table: np.void, out: np.void) -> None:
    start = signed(packet["payload_at"])
    is_held, end, is_tcp = False, start + packet["payload_size"], packet["proto"] == TCP
    slot = _connection(data[start:end], packet, key, ports, table) if is_tcp else _exchange(packet, key, ports, table)
    if slot < 0:
        return
    stream = table["streams"][slot] if slot < streams.STREAMS else table["stateless"]
    side = streams.take_segment(table, stream, packet) if is_tcp else table["late"]
    copy_record(out["packet"], packet)
    while True:
        if is_tcp:
            is_held, start, end = streams.next_message(data, table, stream, side)
        if start == end:
            break
        out["item"] = out["ticket"] = out["trailing"] = out["text_size"] = 0
        out["from_server"] = not stream["from_client"]
        parse(table["buffers"][start:end] if is_held else data[start:end], stream, out)
        side["skip"] += out["trailing"]
        stream["is_proven"], start = True, end
    stream["has_closed"] |= packet["flags"] & (FIN | RST) != 0
    is_brief = stream["protocol"] == r.TLS or stream["protocol"] == r.HTTP or stream["has_closed"]
    stream["rank"] = packet["time"] + (_HEAD_START if stream["is_proven"] and not is_brief else 0.0)


@routine
def _by_port(packet: np.void, ports: np.ndarray) -> tuple[int, bool]:
    """The protocol, or 0, and whether the packet goes to the server. Of two known ports, the lower is the server's."""
    sent_to, sent_from = signed(ports[packet["dest_port"]]) % _WATCHED, signed(ports[packet["src_port"]]) % _WATCHED
    if sent_to and (not sent_from or packet["dest_port"] <= packet["src_port"]):
        return sent_to, True
    return sent_from, False


@inlined
def _connection(payload: np.ndarray, packet: np.void, key: np.uint64, ports: np.ndarray, table: np.void) -> int:
    """The slot of a TCP packet's stream, or -1 if it is of no protocol that we know."""
    if not ports[0, packet["dest_port"]] and not ports[0, packet["src_port"]] and not recognise(payload):
        return -1
    slot, key = streams.find(table, packet, key)
    is_opening = packet["flags"] & (SYN | ACK) == SYN
    if slot >= 0:
        stream = table["streams"][slot]
        stream["from_client"] = packet["src_port"] == stream["client_port"] and packet["src_lo"] == stream["client_lo"]
        stream["vlan"] = max(stream["vlan"], packet["vlan"])
        is_opening &= stream["has_closed"] or not streams.repeats_syn(stream["sides"][0], packet)
        if not is_opening and (stream["is_proven"] or stream["sides"][0]["held"]):
            return slot
    protocol, from_client = recognise(payload), True
    if slot >= 0 and not is_opening and (not protocol or protocol == table["streams"][slot]["protocol"]):
        return slot
    if protocol:
        ports[0, packet["dest_port"]] = ports[0, packet["dest_port"]] or _WATCHED
    else:
        protocol, from_client = _by_port(packet, ports[0])
    if not protocol or (is_opening and not from_client) or not (len(payload) or packet["flags"] & SYN):
        if slot >= 0:
            table["keys"][slot] = 0
        return -1
    slot = slot if slot >= 0 else streams.claim(table, key)
    streams.reset(table["streams"][slot], packet, protocol, from_client)
    return slot


@routine
def _exchange(packet: np.void, key: np.uint64, ports: np.ndarray, table: np.void) -> int:
    """The same for a datagram. It gets the slot past the last unless its replies don't say what they answer."""
    protocol, from_client = 0, True
    if packet["proto"] == UDP:
        protocol, from_client = _by_port(packet, ports[1])
    elif packet["proto"] > flows.ARP:
        protocol = r.PROFINET + packet["proto"] - flows.PROFINET
    if not protocol:
        return -1
    if protocol != r.DNP3 and protocol != r.COAP and protocol != r.BACNET:
        streams.reset(table["stateless"], packet, protocol, from_client)
        return streams.STREAMS
    slot, key = streams.find(table, packet, key)
    if slot < 0:
        slot = streams.claim(table, key)
        streams.reset(table["streams"][slot], packet, protocol, from_client)
    table["streams"][slot]["from_client"] = from_client
    return slot
