"""A sensor's real publisher, guard and remote end, with no capture behind them."""

import time
from contextlib import contextmanager

from edge_agent.control.guard import Guard
from edge_agent.control.keys import OperatorKey, public_line
from edge_agent.control.remote import Remote
from edge_agent.delivery.broker import Broker
from edge_agent.delivery.publisher import Publisher
from tests.broker import Subscriber, wait_for
from tests.threads import in_thread


@contextmanager
def obedient_sensor(broker, name, folder, key, perform, clock=time):
    """Obeys `key` by calling `perform(verb, operator)`, such as a Gateway's. Yields its (kind, message) reports."""
    reports = []
    folder.mkdir(exist_ok=True)
    publisher = Publisher(Broker.parse(broker.url), name, folder / "outbox.db")
    publisher.mailbox.is_open = True
    guard = Guard(name, [OperatorKey.parse(public_line(key, "desk"))], folder / "commands.ledger", clock)
    remote = Remote(name, publisher.mailbox, guard, perform, lambda *report: reports.append(report), clock)

    def serve(stop):
        while not stop.wait(0.005):
            remote.serve()

    with Subscriber(broker, f"cda-adn/{name}/availability") as subscriber, publisher, in_thread(serve):
        wait_for(lambda: subscriber.payloads("")[-1:] == ["online"])
        yield reports
