"""The report as Chromium shows it."""

import math

import pytest

from edge_agent.views.report import render_report
from tests.browser import chromium
from tests.delivery.examples import HEALTH, alert

START = 1_798_882_000
HOSTILE = "</title></text></svg>\"'><script>document.title='x'</script><img src=x>{{ 7 * 7 }}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(*arguments):
        page = tmp_path / "report.html"
        page.write_text(render_report(*arguments), encoding="utf-8")
        browser.get(page.as_uri())
        assert browser.get_log("browser") == []  # a malformed drawing or a blocked request would be logged
        assert browser.execute_script("return document.body.scrollWidth <= innerWidth")
        return lambda selector: browser.find_elements("css selector", selector)

    return show


def points(*scores):
    return [{"time": START + 60 * minute, "score": score, "flows": 10} for minute, score in enumerate(scores)]


def test_incidents_scores_and_devices(show, browser):
    devices = [{"address": f"192.0.2.{n}", "mac": "", "flows": n, "services": ["TCP/502"]} for n in range(255)]
    devices[200] |= {"name": "line3", "vendor": "Example Controls", "role": "plc", "offers": ["TCP port 102"]}
    devices[200]["addresses"] = ["192.0.2.200", "2001:db8::1"]
    flood = alert("a2", "A flood", kind="distributed_flood", subject={"role": "victim", "address": "2001:db8::1"})
    del flood["src_port"], flood["dest_port"], flood["community_id"]
    events = [alert(), flood, HEALTH, alert(signature="The latest word", sequence=1, state="close")]
    find = show("plant.pcap", devices, points(0.1, 1, 10, 10_000, 0.5), 3.1, events)

    scan_text, flood_text = (article.text for article in find("article"))
    for words in ("The latest word", "closed", "reached 212 hosts", "ip.addr == 192.0.2.14", "192.0.2.31:23"):
        assert words in scan_text
    assert "still open" in flood_text and "Distributed flood" in flood_text
    assert "ipv6.dst == 2001:db8::1" in flood_text
    heights, threshold = [dot.rect["y"] for dot in find("circle")], find(".threshold")[0].rect["y"]
    assert [height < threshold for height in heights] == [False, False, True, True, False]
    assert heights[0] - heights[1] == pytest.approx(heights[1] - heights[2], abs=1)
    assert len(find("#devices tbody tr")) == 255
    for words in ("line3", "192.0.2.200", "Example Controls", "PLC", "Offers TCP port 102", "Incident 2"):
        assert words in find("#devices tbody tr")[54].text
    find("#devices a")[-1].click()
    assert browser.current_url.endswith("#incident-1")


def test_hostile_text_stays_text(show, browser):
    reason = {"feature": HOSTILE, "observed": 1, "expected": 0, "text": HOSTILE}
    event = alert(HOSTILE, HOSTILE, subject={"role": HOSTILE, "address": HOSTILE}, reasons=[reason])
    event |= dict.fromkeys(("src_ip", "dest_ip", "proto", "community_id"), HOSTILE)
    device = {"address": HOSTILE, "mac": "\u202e\ud800" + "x" * 5000, "flows": 1, "services": [HOSTILE] * 100}
    device["role"] = HOSTILE
    find = show(HOSTILE, [device], points(1, 2, 3, 4, 5), 3.1, [event])
    assert not find("script, img")
    assert browser.title.startswith(HOSTILE)
    assert find("h1")[0].text == find("article td")[0].text == find("#devices td")[0].text == HOSTILE
    assert find("#devices td")[1].text.startswith(r"\u202e\ud800")


def test_nothing_to_show(show):
    text = show("empty", [], [], math.nan, [])("body")[0].text
    for words in ("No flows were scored", "No incidents", "No devices"):
        assert words in text


@pytest.mark.parametrize(("scores", "threshold"), [((3.1,), 3.1), ((0, -1, math.inf, math.nan, 1e300), 0)])
def test_odd_scores_stay_inside_the_chart(show, scores, threshold):
    find = show("odd", [], points(*scores), threshold, [])
    frame = find("svg")[0].rect
    inside = [frame["y"] < dot.rect["y"] < frame["y"] + frame["height"] for dot in find("circle")]
    assert inside == [True] * len(scores)
