import re
import socket

import pytest

from edge_agent.flows.record import address_text, mac_text
from edge_agent.protocols import record as r
from edge_agent.protocols import words
from edge_agent.protocols.actions import ACTIONS
from tests.protocols import messages as m
from tests.protocols.wire import CLIENT, SERVER, Connection, datagram, dissect, talk, told


def ends(made):
    return [address_text(made[f"{end}_hi"], made[f"{end}_lo"]) for end in ("src", "dest")]


def of_kind(kind, frames):
    found = dissect(frames)
    return found[found["kind"] == kind]


def test_every_protocol_has_an_example():
    assert set(m.EXAMPLES) == set(r.PROTOCOLS[1:])


@pytest.mark.parametrize("protocol", m.EXAMPLES)
def test_operations_in_words(protocol):
    frames, expected = m.EXAMPLES[protocol]
    assert told(frames) == expected
    assert {words.protocol_name(made) for made in dissect(frames)} == {protocol}


@pytest.mark.parametrize("protocol", m.EXAMPLES)
def test_no_secret_comes_out_wherever_the_capture_is_cut(protocol):
    frames, _ = m.EXAMPLES[protocol]
    whole = {words.text_of(made) for made in dissect(frames)}
    assert not any(m.SECRET[:3].decode() in text for text in whole)
    for size in range(14, 330, 3):
        found = dissect([frame[:size] for frame in frames])
        assert m.SECRET[:4] not in found.tobytes()
        if protocol not in ("http", "coap"):  # whose host or last path segment may be what is lost
            assert {words.text_of(made) for made in found} <= whole | {""}


def test_a_request_and_its_refusal_both_have_the_requester_as_source():
    request, refusal = dissect(talk(502, m.modbus(6, 104, 1), m.modbus(0x86, tail=b"\2")))
    for made in (request, refusal):
        assert ends(made) == [CLIENT, SERVER] and mac_text(made["src_mac"]) == "02:00:00:00:00:0a"
        assert made[["src_port", "dest_port", "proto", "code", "effect"]].item() == (40000, 502, 6, 6, r.WRITE)
        assert made[["address", "count", "from_server"]].item() == (104, 1, False)
    assert (request["kind"], refusal["kind"], refusal["status"]) == (r.REQUEST, r.REFUSAL, 2)
    assert (words.operation_name(request), words.techniques(request)) == ("write single register", ["T0855", "T0836"])


def test_a_refusal_takes_no_object_from_another_request():
    requests = m.modbus(6, 1, 0, transaction=1) + m.modbus(6, 2, 0, transaction=2)
    assert (
        told(talk(502, requests, m.modbus(0x86, tail=b"\2", transaction=1)))[-1] == "refused: wrote an unknown object"
    )


def test_what_a_server_sends_for_a_client_is_marked():
    frames = [*talk(1883, m.publish(b"a"), m.publish(b"a")), datagram(67, m.dhcp(5), True, 67)]
    assert dissect(frames)["from_server"].tolist() == [False, True, True]


def test_the_objects_of_one_request_are_counted():
    assert dissect(talk(1883, m.subscribe(b"a", b"b", b"c") + m.publish(b"d")))["item"].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("version", [3, 4, 5])
@pytest.mark.parametrize("saw_connect", [True, False])
def test_mqtt_versions(version, saw_connect):
    for properties in (b"\0", b"\2\x0b\1") if version == 5 else (b"",):
        messages = m.connect(b"c", version) * saw_connect + m.subscribe(b"#", properties=properties)
        assert told(talk(1883, messages)) == ["connected as c"] * saw_connect + ["subscribed to #"]


def test_mqtt_topic_aliases_of_many_connections():
    def aliased(topic, alias):
        return m.publish(topic, m.counted(b"\x26\0\1k\0\1v\1\0\x23\0" + bytes([alias]), "B") + m.SECRET)

    links = [Connection(1883, 30000 + number) for number in range(400)]
    frames = [link.send(m.connect(b"", 5) + aliased(b"t/%d" % number, 1)) for number, link in enumerate(links)]
    frames += [link.send(aliased(b"", 1)) for link in links] + [links[0].send(aliased(b"", 2))]
    assert told(frames)[800:] == [*(f"published to t/{number}" for number in range(400)), "published to topic alias 2"]


def test_dns_answers_go_by_the_name_that_was_asked_for():
    alias, v6 = m.name(b"edge.cdn.example"), socket.inet_pton(socket.AF_INET6, "2001:db8::9")
    answers = (b"\xc0\x0c", 5, alias), (alias, 1, bytes([203, 0, 113, 9])), (alias, 28, v6)
    names = dissect([datagram(53, m.dns(b"Api.Vendor.example", *answers, flags=0x8180), True)])
    assert [ends(made) for made in names] == [[CLIENT, "203.0.113.9"], [CLIENT, "2001:db8::9"]]
    assert set(names[["kind", "text"]].tolist()) == {(r.ADDRESS_NAME, b"api.vendor.example")}
    assert names["text_hash"][0] == dissect(talk(443, m.hello(b"api.vendor.example")))["text_hash"][0]


def test_mdns_records_go_by_their_own_name():
    answer = m.dns(b"", (m.name(b"printer.local"), 1, bytes([192, 0, 2, 1])), flags=0x8400)
    (made,) = dissect([datagram(5353, answer, client_port=5353)])
    assert (made["kind"], made["text"], ends(made)) == (r.ADDRESS_NAME, b"printer.local", [CLIENT, CLIENT])


def test_a_loop_of_dns_pointers_gives_no_name():
    assert dissect([datagram(53, m.dns(b"a")[:12] + b"\1a\xc0\x0c\0\1\0\1")])["text"].tolist() == [b""]


def test_what_devices_call_themselves():
    frames = [
        datagram(67, m.dhcp(3, b"press-3\0", "192.0.2.77"), client_port=67),
        *talk(1883, m.connect(b"line5")),
        m.lldp((1, b"\7station-4"), (2, b"\7port-001")),
        m.lldp((1, b"\7chassis"), (5, b"switch-2")),
        m.dcp(5, 1, (0x0201, b"\0\0S7-1500"), (0x0202, b"\0\0plc-1")),
    ]
    assert [(made["text"], ends(made)[0], mac_text(made["src_mac"])[-2:]) for made in of_kind(r.OWN_NAME, frames)] == [
        (b"press-3", "192.0.2.77", "77"),
        (b"line5", CLIENT, "0a"),
        (b"station-4", "::", "0a"),
        (b"switch-2", "::", "0a"),
        (b"plc-1", "::", "0b"),
    ]


def test_long_texts_keep_their_telling_end_and_a_hash_of_the_whole():
    topics = dissect(talk(1883, b"".join(m.publish(b"t" * 200 + end) for end in (b"1", b"2", b"1")) + m.publish(b"u")))
    assert [words.text_of(made) for made in topics] == ["t" * 128 + "..."] * 3 + ["u"]
    assert topics["text_hash"][0] == topics["text_hash"][2] != topics["text_hash"][1]
    host = (b"x" * 60 + b".") * 3 + b"tunnel.example"
    assert words.text_of(dissect([datagram(53, m.dns(host))])[0]) == "..." + host[-128:].decode()


def test_hostile_text_stays_text():
    assert told(talk(1883, m.publish("{0}[a]\x1b[2J\n\u202eé".encode() + b"\xff"))) == [
        r"published to {0}[a]\x1b[2J\n\u202eé\xff"
    ]


@pytest.mark.parametrize("protocol", ["mqtt", "tls", "http", "s7comm", "dnp3", "opcua"])
@pytest.mark.parametrize("port", [7777, 502])
def test_strong_signatures_count_on_any_port(protocol, port):
    _, messages, expected = m.TCP_EXAMPLES[protocol]
    assert told(talk(port, *messages)) == expected


def test_weak_signatures_and_look_alikes_give_nothing():
    frames = talk(7777, m.modbus(6, 1, 1)) + talk(7778, m.publish(b"topic")) + talk(554, b"OPTIONS * RTSP/1.0\r\n\r\n")
    frames += talk(102, m.s7(1, b"\5\0").replace(b"\x32", b"\x72")) + talk(20000, m.dnp3(13).replace(b"\xc4", b"\xc5"))
    assert not len(dissect(frames))


def test_a_client_on_a_well_known_port_is_still_the_client():
    for client_port, port, message in [(44818, 502, m.modbus(6, 1, 1)), (2404, 20000, m.dnp3(13))]:
        (made,) = dissect([Connection(port, client_port).send(message)])
        assert (made["dest_port"], made["from_server"]) == (port, False)


def test_the_table_is_consistent():
    for (_, code, variant), action in ACTIONS.items():
        assert code < r.CODES and variant < r.VARIANTS
        assert re.fullmatch(r"(T0\d{3}( |$))*", action.techniques)
        assert action.effect == r.OTHER or action.phrase
