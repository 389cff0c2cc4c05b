import logging
import os

import pytest

for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # the workers are parallel already
    os.environ.setdefault(threads, "1")

_MAY_SKIP = ("no research data", "GPU", "no IPv6")


def pytest_configure(config):
    config.addinivalue_line("markers", "lengthy: takes most of a minute, so it is started first")


def pytest_collection_modifyitems(items):
    """The longest first. Workers share out the last tests, and a long one there would leave the others idle."""
    items.sort(key=lambda item: [item.get_closest_marker(name) is None for name in ("lengthy", "live")])


@pytest.fixture(autouse=True)
def _usual_log_levels():
    """Commands that run in-process quieten some loggers."""
    yield
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("train."):
            logging.getLogger(name).setLevel(logging.NOTSET)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, a missing broker, namespace, browser or tool is a failure, not a skip."""
    report = yield
    if (
        report.skipped
        and os.environ.get("CDA_ADN_NO_SKIPS")
        and not any(why in str(report.longrepr) for why in _MAY_SKIP)
    ):
        report.outcome = "failed"
    return report
