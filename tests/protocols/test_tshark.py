"""Requests, their codes and their objects against tshark, on real captures. docs/protocols.md has the differences."""

import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest

from edge_agent.capture.decode import Decoder
from edge_agent.capture.files import stream_frames
from edge_agent.protocols import http
from edge_agent.protocols import record as r
from edge_agent.protocols.dissector import Dissector
from tests.shared_data import DATA, needs_data

CAPTURES = sorted((DATA / "protocols").glob("*/*.pcap*"))
OPTIONS = ["-d", "tcp.port==20001,dnp3", "-d", "tcp.port==48010,opcua", "-o", "frame.generate_md5_hash:TRUE"]


class Message:
    """One of tshark's dissected layers."""

    def __init__(self, layer):
        self.fields = [(field.get("name"), field.get("show")) for field in layer.iter("field")]

    def texts(self, name):
        return [value for field, value in self.fields if field == name]

    def numbers(self, name):
        return [int(value, 0) for value in self.texts(name)]

    def text(self, name):
        return next(iter(self.texts(name)), "")

    def number(self, *names):
        return next((number for name in names for number in self.numbers(name)), None)


def modbus(message, packet):
    if packet.number("tcp.dstport") == 502:
        code = message.number("modbus.func_code")
        address = message.number("modbus.write_reference_num", "modbus.reference_num")
        yield code, [address] if address is not None else []


def mqtt(message, packet):
    if (code := message.number("mqtt.msgtype")) in (1, 3, 8, 10, 12, 14, 15):
        yield code, [text for text in message.texts("mqtt.clientid" if code == 1 else "mqtt.topic") if text]


def dns(message, packet):
    if message.number("dns.flags.response") == 0:
        yield (
            message.number("dns.flags.opcode"),
            [name.lower() for name in message.texts("dns.qry.name") if name != "<Root>"],
        )


def dhcp(message, packet):
    if (code := message.number("dhcp.option.dhcp")) != 6:
        yield code, message.texts("dhcp.option.hostname") if message.number("dhcp.type") == 1 else []


def tls(message, packet):
    if 1 in message.numbers("tls.handshake.type"):
        yield 1, message.texts("tls.handshake.extensions_server_name")


def web(message, packet):
    if method := message.text("http.request.method"):
        path = message.text("http.request.uri").partition("?")[0]
        yield http.METHODS.index(method) + 1, [message.text("http.host").lower() + path]


def s7comm(message, packet):
    if message.number("s7comm.header.rosctr") == 1:
        blocks = [int(number) for number in message.texts("s7comm.data.blockcontrol.block_number")]
        code = message.number("s7comm.param.func")
        objects = message.texts("s7comm.param.pistart.servicename") if code == 0x28 else blocks
        places = ("address.byte", "address.number", "dbread.startaddress")
        yield code, objects or [number for place in places for number in message.numbers(f"s7comm.param.item.{place}")]
    elif message.number("s7comm.param.userdata.type") == 4:
        yield 0, []


def dnp3(message, packet):
    code = message.number("dnp3.al.func")
    if code is not None and code < 129 and message.number("dnp3.ctl.dir"):
        yield code, message.numbers("dnp3.al.index") or message.numbers("dnp3.al.range.start")


def iec104(message, packet):
    if packet.number("tcp.dstport") == 2404:
        code = message.number("iec60870_asdu.typeid")
        yield code, message.numbers("iec60870_asdu.ioa") if code not in (100, 101, 103) else []


def enip(message, packet):
    command = message.number("enip.command")
    if command not in (None, 0x6F, 0x70) and packet.number("tcp.dstport", "udp.dstport") == 44818:
        yield command, []


def cip(message, packet):
    for service in message.numbers("cip.service"):
        if service < 0x80 and service not in (0x0A, 0x52):
            yield service, None


def bacnet(message, packet):
    if not packet.texts("udp.dstport"):
        return
    if message.number("bacapp.type") == 1:
        yield message.number("bacapp.unconfirmed_service"), None
    elif message.number("bacapp.type") == 0 and not message.number("bacapp.sequence_number"):
        code = message.number("bacapp.confirmed_service")
        yield code, message.numbers("bacapp.instance_number")[:1] if code in (6, 7, 12, 15) else None


def opcua(message, packet):
    if "opcua.RequestHandle" in dict(message.fields) and not message.texts("opcua.ServiceResult"):
        yield message.number("opcua.servicenodeid.numeric"), None


def coap(message, packet):
    if 1 <= (code := message.number("coap.code")) < 32:
        path = "".join(f"/{part}" for part in message.texts("coap.opt.uri_path"))
        yield code, [path] if path else []


def dcp(message, packet):
    if message.number("pn_dcp.service_type") == 0:
        yield message.number("pn_dcp.service_id"), message.texts("pn_dcp.suboption_device_nameofstation")


def goose(message, packet, states):
    block, state = message.text("goose.gocbRef"), message.number("goose.stNum")
    earlier, states[packet.text("eth.src"), block] = states.get((packet.text("eth.src"), block)), state
    if state != earlier:
        yield 0 if earlier is None else 1 if state > earlier else 2, [block]


LAYERS = {
    "modbus": (r.MODBUS, modbus), "mqtt": (r.MQTT, mqtt), "dns": (r.DNS, dns), "mdns": (r.MDNS, dns),
    "dhcp": (r.DHCP, dhcp), "tls": (r.TLS, tls), "http": (r.HTTP, web), "s7comm": (r.S7COMM, s7comm),
    "dnp3": (r.DNP3, dnp3), "iec60870_asdu": (r.IEC104, iec104), "enip": (r.ENIP, enip), "cip": (r.ENIP, cip),
    "cipcm": (r.ENIP, cip), "bacapp": (r.BACNET, bacnet), "opcua": (r.OPCUA, opcua), "coap": (r.COAP, coap),
    "pn_dcp": (r.PROFINET, dcp), "goose": (r.GOOSE, goose),
}  # fmt: skip


def tsharks(path):
    """(protocol, code, objects or None if they aren't compared) of each request, and the names in LLDP."""
    command = ["tshark", "-nr", path, "-T", "pdml", *OPTIONS, "-J", " ".join([*LAYERS, "frame eth tcp udp lldp"])]
    pdml = subprocess.run(command, capture_output=True, check=True).stdout
    requests, names, states, times = [], [], {}, {}
    for layers in ElementTree.fromstring(pdml):
        packet = Message(layers)
        digest, time = packet.text("frame.md5_hash"), float(packet.text("frame.time_epoch"))
        is_copy, times[digest] = time - times.get(digest, -1) < 0.001, time  # as a mirror makes them
        if is_copy:
            continue
        names += packet.texts("lldp.tlv.system.name")
        for layer in layers:
            if layer.get("name") in LAYERS:
                protocol, read = LAYERS[layer.get("name")]
                found = read(Message(layer), packet, *([states] if read is goose else []))
                requests += [(protocol, code, objects) for code, objects in found]
    return requests, names


def ours(path):
    decoder, dissector, requests = Decoder(), Dissector(), []
    parts = [dissector.parse(data, decoder.decode(data, frames)) for data, frames in stream_frames(path)]
    found = np.concatenate(parts)
    for made in found[found["kind"] == r.REQUEST]:
        if made["item"] == 0:
            requests.append((int(made["protocol"]), int(made["code"]), []))
        if made["count"] or made["text_size"]:
            requests[-1][2].append(int(made["address"]) if made["count"] else made["text"].decode())
    return requests, [name.decode() for name in found["text"][found["protocol"] == r.LLDP]]


@needs_data
@pytest.mark.skipif(not shutil.which("tshark"), reason="no tshark")
@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_tshark_agrees(path):
    (found, our_names), (expected, names) = ours(path), tsharks(path)
    assert expected or names
    assert Counter(request[:2] for request in found) == Counter(request[:2] for request in expected)
    pairs = zip(found, expected, strict=True)
    assert [(*mine[:2], None) if theirs[2] is None else mine for mine, theirs in pairs] == expected
    assert not Counter(names) - Counter(our_names)
