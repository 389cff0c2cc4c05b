import re

import pytest

from edge_agent.control import verbs
from edge_agent.control.messages import Answer
from edge_agent.desk.activity import strips
from edge_agent.desk.diagram import MAX_ROWS, Diagram
from edge_agent.errors import UserError
from edge_agent.views.html import epoch
from tests.broker import wait_for
from tests.delivery.examples import DEVICE, HEALTH, STATUS, alert
from tests.desk.rig import Rig
from tests.threads import in_thread

HOSTILE = "</title>\"'><script>x</script>\u202e{{ 7 * 7 }}"
PAGES = ("/", "/incidents", "/incidents/gw/a1", "/sensors/gw", "/sensors/gw/devices", "/sensors/gw/device?id=d1")


def minute(peer, service, time="09:29:42", **more):
    names = {"time": f"2027-01-02T{time}.000000+0000", "src_ip": "192.0.2.14", "dest_ip": peer, "service": service}
    return names | {"flows": 1, "bytes": 60, "incident": ""} | more


class Scripted:
    """A sensor that gives whichever answers a test sets."""

    def __init__(self):
        self.results, self.asked, self.state = {}, [], "done"

    def __call__(self, sensors, verb, operator):
        self.asked.append((verb, operator))
        if self.state == "no broker":
            raise UserError("the broker is down")
        return [Answer(sensors[0], self.state, self.results.get(verb.name), "" if self.state == "done" else "offline")]


@pytest.fixture
def keyed(tmp_path):
    rig = Rig(tmp_path, Scripted())
    rig.publish("status", STATUS)
    with in_thread(rig.desk.questions.work):
        yield rig


def test_filters_order_and_paging(rig):
    grave = alert("grave", "100% of a_link", kind="flood")
    grave["alert"]["severity"] = 1
    rig.publish("alerts", grave, sensor="other")
    rig.publish("alerts", *(alert(f"n{n}", kind="port_scan") for n in range(60)))
    assert rig.listed() == [f"n{n}" for n in range(59, 9, -1)]
    assert rig.listed("page=2")[-2:] == ["n0", "grave"]
    assert rig.listed("order=worst")[:2] == ["grave", "n59"]
    for query in ("sensor=other", "kind=flood", "severity=1", "text=%25", "text=_", "text=OTHER", "text=grav"):
        assert rig.listed(query) == ["grave"]
    assert rig.listed("sensor=gw&kind=flood") == rig.listed("text='--") == rig.listed(f"page={10**30}") == []
    assert rig.listed("order=x&show=y&severity=z&page=-1&_external=1&endpoint=x") == rig.listed()


def test_without_a_key_the_pages_say_what_they_lack(rig):
    assert "No sensor has reported yet" in rig.page("/") and "Nothing to do" in rig.page("/incidents")
    rig.publish("alerts", alert())
    for address in PAGES[2:]:
        assert "--signing-key" in rig.page(address)
    assert rig.press("/incidents/gw/a1/accept", news=1).status_code == 409
    for address in ("/incidents/gw/a2", "/sensors/nobody", "/nowhere"):
        rig.page(address, status=404)


def test_an_open_page_is_redrawn_only_after_a_change(rig, monkeypatch):
    monkeypatch.setattr("edge_agent.desk.app.REDRAW_S", 1e12)
    shown = {"X-Shown": re.search('data-revision="(.*?)"', rig.page("/incidents"))[1]}
    assert rig.client.get("/incidents", headers=shown).status_code == 204
    rig.publish("alerts", alert())
    assert "212 hosts" in rig.client.get("/incidents", headers=shown).text


def test_hostile_text_stays_text_on_every_page(keyed):
    device = dict.fromkeys(("state", "address", "mac", "name", "vendor", "role", "last_seen"), HOSTILE)
    device |= {"id": HOSTILE, "offers": [HOSTILE], "services": [HOSTILE], "addresses": [HOSTILE]}
    habit = dict.fromkeys(("direction", "peer", "service", "operation", "standing", "incident"), HOSTILE) | {"flows": 1}
    event = alert(signature=HOSTILE, kind=HOSTILE, subject={"role": HOSTILE, "address": HOSTILE}, behaviours=[HOSTILE])
    keyed.desk.ask.results = {
        "incidents": [event],
        "devices": [device],
        "history": {"rows": [minute(HOSTILE, HOSTILE)]},
        "habits": {"device": device, "habits": [habit]},
        "links": [dict.fromkeys(("source", "peer", "standing"), HOSTILE) | {"flows": 1, "services": [HOSTILE]}],
        "mutes": [dict.fromkeys(("operator", "rule", "start", "end", "reason"), HOSTILE) | {"number": 1}],
    }
    keyed.publish("alerts", event)
    keyed.publish("status", STATUS | {"interface": HOSTILE, "counters": {HOSTILE: 1}})
    keyed.publish("health", HEALTH | {"health": {"kind": HOSTILE, "message": HOSTILE}})
    keyed.publish("devices", DEVICE | {"device": device})
    for address in PAGES:
        keyed.page(address)
    wait_for(lambda: len(keyed.db.rows("SELECT * FROM answers")) == 7)
    for address in PAGES:
        page = keyed.page(address)
        assert r"&lt;script&gt;x&lt;/script&gt;\u202e{{ 7 * 7 }}" in page
        assert page.count("<script") == 1 and "\u202e" not in page and "\"'" not in page


def test_an_offline_sensor_s_last_answer_is_shown_and_a_misshapen_one_is_not(keyed):
    keyed.desk.ask.results = {"devices": [DEVICE["device"]], "links": [{"source": 7}]}
    wait_for(lambda: all(words in keyed.page(PAGES[4]) for words in ("line3", "its answer is unreadable")))
    assert len(keyed.desk.ask.asked) == 2  # not once for each look
    keyed.publish("availability", b"offline")
    assert all(words in keyed.page(PAGES[4]) for words in ("line3", "The sensor is offline"))


@pytest.mark.parametrize("state", ["queued", "refused", "no broker"])
def test_an_incident_stays_in_the_queue_until_its_sensor_confirms(keyed, state):
    keyed.publish("alerts", alert())
    keyed.desk.ask.state = state
    page = keyed.press("/incidents/gw/a1/accept", news=1, back=PAGES[2]).text
    assert "Not confirmed by gw" in page and "ada asked to accept it" in page
    assert "No packets from gw" in keyed.client.get(f"{PAGES[2]}/packets.pcap", follow_redirects=True).text
    assert keyed.listed() == ["a1"]


def test_commands_name_the_operator_and_cover_only_what_was_read(keyed):
    keyed.publish("alerts", alert(), alert(sequence=1, state="update"))
    assert "alerted again" in keyed.press("/incidents/gw/a1/accept", news=1).text
    assert keyed.press("/incidents/gw/a1/mute", rule="device=192.0.2.14", seconds=3600).status_code == 400
    keyed.press("/incidents/gw/a1/mute", rule="device=192.0.2.14", seconds=3600, reason="audit")
    assert keyed.desk.ask.asked == [(verbs.Mute("device=192.0.2.14", 3600, "audit"), "ada")]
    assert keyed.listed("show=muted") == ["a1"]


def test_what_accepting_allows_is_not_shown_once_it_is_out_of_date(keyed):
    keyed.desk.ask.results = {"incidents": [alert(behaviours=["only telnet"])]}
    keyed.publish("alerts", alert())
    wait_for(lambda: "only telnet" in keyed.page(PAGES[2]))
    keyed.publish("alerts", alert(sequence=1, state="update"))
    assert "only telnet" not in keyed.page(PAGES[2])


def test_a_sensor_without_a_key_is_not_waited_for(keyed):
    keyed.publish("status", STATUS | {"commands": "off"})
    keyed.publish("alerts", alert())
    assert "no operator_key" in keyed.page(PAGES[2])
    assert "no operator_key" in keyed.press("/incidents/gw/a1/accept", news=1).text
    assert keyed.desk.ask.asked == []


def test_a_scan_is_one_strip_beside_what_else_the_device_did():
    usual = [minute("dns", "UDP port 53", time, flows=flows) for time, flows in (("09:15:00", 50), ("09:31:00", 100))]
    scan = [minute("plc", f"TCP port {port}", incident="a1") for port in range(40)]
    first, second = strips(usual + scan, epoch(scan[0]["time"]))
    assert (first.peer, first.flows, len(first.services), first.bars) == ("plc", 40, 40, {15: 1})
    assert (second.peer, second.is_reported, second.bars) == ("dns", False, {0: 0.5, 16: 1})


def test_a_crowded_diagram_keeps_the_reported_link_and_untangles_the_rest():
    links = [{"source": f"c{n}", "peer": f"s{n % 3}", "flows": 9, "standing": "normal"} for n in range(100)]
    diagram = Diagram.of([*links, {"source": "spy", "peer": "s0", "flows": 1, "standing": "reported"}])
    assert "spy" in diagram.clients and len(diagram.clients) == MAX_ROWS and diagram.left_out == 101 - MAX_ROWS
    ends = [right for _, right in sorted((line["y1"], line["y2"]) for line in diagram.lines)]
    assert ends == sorted(ends)
