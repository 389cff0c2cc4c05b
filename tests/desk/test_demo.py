"""`desk --demo` in Chromium."""

from tests.broker import wait_for
from tests.browser import chromium
from tests.desk.rig import running
from tests.desk.visitor import Visitor


def test_a_tour_at_a_phone_s_width(tmp_path):
    with running(tmp_path / "log", "--demo") as desk, chromium(tmp_path) as browser:
        screen = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        ada = Visitor(browser, *desk.url.split("/login#"))

        def check(selector, words):
            ada.see(selector, words)
            assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
            assert browser.get_log("browser") == []  # a fault in the script or a blocked request would be logged

        assert desk.url.startswith("http://127.0.0.1:")
        check("#sensors tr", "Offline")
        ada.follow("#sections a", "Incidents")
        check(".queue tr", "Port scan")
        for _ in range(2):
            ada.click("td.pick :not(:checked)")
        ada.follow(".picked button")
        check(".note", "Marked as done: 2 incidents")
        ada.follow(".what a", "wrote register 17")
        check(".habits tr", "Reported")
        assert len(ada.download_packets(tmp_path)) == 3
        ada.fill("[name=reason]", "commissioning")
        ada.follow("#mute button")
        check(".story", "ada muted it")
        ada.follow("#heading .labels a")
        check("#mutes tr", "commissioning")
        ada.follow("#mutes button")
        check("#mutes", "None")
        ada.follow(".tabs a", "Devices")
        check(".diagram", "plc-1")
        ada.follow(".diagram a", "engineering")
        check(".habits", "write register 17")

        desk.process.terminate()
        wait_for(lambda: browser.execute_script("return !document.getElementById('lost').hidden"))
        assert desk.process.wait(60) == 0
