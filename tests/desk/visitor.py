"""Uses the desk in a browser. The page redraws itself, so each step looks and acts in one script."""

import contextlib
import shutil
import subprocess

import pytest
from selenium.common import WebDriverException

from tests.broker import wait_for


class Visitor:
    def __init__(self, browser, url, token):
        self.browser, self.url = browser, url
        browser.get(f"{url}/login#{token}")
        self.fill("[name=name]", "ada")
        self.follow("#login button")

    def _run(self, script, *arguments):
        with contextlib.suppress(WebDriverException):  # between two pages
            return self.browser.execute_script(script, *arguments)

    def open(self, path):
        self.browser.get(self.url + path)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.innerText)"
        return self.browser.execute_script(script, selector)

    def see(self, selector, words=""):
        try:
            return wait_for(lambda: [text for text in self.texts(selector) if words in text])[0]
        except AssertionError:
            raise AssertionError(f"no {selector} with {words!r} in: {self.texts('body')}") from None

    def fill(self, selector, text):
        self.browser.execute_script("document.querySelector(arguments[0]).value = arguments[1]", selector, text)

    def click(self, selector, words=""):
        script = """const [selector, words] = arguments;
            const target = [...document.querySelectorAll(selector)].find(each => each.textContent.includes(words));
            target?.click(); return Boolean(target)"""
        wait_for(lambda: self.browser.execute_script(script, selector, words))

    def follow(self, selector, words=""):
        """Clicks, and waits for the next page."""
        self.browser.execute_script("window.isOld = true")
        self.click(selector, words)
        wait_for(lambda: self._run("return !window.isOld && document.readyState == 'complete'"))

    def download_packets(self, folder):
        """Their sources and destinations, as tshark reads them."""
        if not shutil.which("tshark"):
            pytest.skip("tshark is not installed")
        self.click("#packets")
        [pcap] = wait_for(lambda: [path for path in folder.glob("*.pcap") if path.stat().st_size])
        command = ["tshark", "-n", "-r", pcap, "-T", "fields", "-e", "ip.src", "-e", "ip.dst"]
        return [tuple(line.split()) for line in subprocess.check_output(command, text=True).splitlines()]
