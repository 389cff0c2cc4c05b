"""Real programs on test hosts in isolated network namespaces, for live tests and the demo's recording."""

from tests.testbed.network import wait_until
from tests.testbed.plant import HOSTS, Testbed, unavailable

__all__ = ["HOSTS", "Testbed", "unavailable", "wait_until"]
