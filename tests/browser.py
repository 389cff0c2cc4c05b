"""A real Chromium, for any test of a page. It reaches no host but 127.0.0.1."""

import shutil

import pytest
from selenium import webdriver


def chromium(downloads=None):
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("chromium-driver is not installed")
    options = webdriver.ChromeOptions()
    rules = "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for argument in ("headless", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server", rules):
        options.add_argument(f"--{argument}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    if downloads:
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
