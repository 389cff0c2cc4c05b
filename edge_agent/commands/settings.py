"""Option values to the library's objects."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from ipaddress import IPv4Network, IPv6Network, ip_network
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from edge_agent.errors import UserError
from edge_agent.site.folder import StateFolder

if TYPE_CHECKING:
    from edge_agent.delivery.broker import Broker
    from edge_agent.engine import Engine, Policy
    from edge_agent.inference.scorer import Detector
    from edge_agent.live.steering import Settings

log = logging.getLogger(__name__)

LOCAL_BROKER = "mqtt://localhost:1883"

Given = dict[str, Any]


def detector_of(given: Given) -> Detector:
    from edge_agent.inference.backends import load_detector

    return load_detector(StateFolder(given["state"]).model_folder(given["model"]), given["backend"])


def policy_of(given: Given, interface: str | None = None) -> Policy:
    from edge_agent.delivery.sensor import check_sensor_name, default_sensor_name
    from edge_agent.engine import Policy
    from edge_agent.incidents.alerts import Origin
    from edge_agent.incidents.mute import Rule
    from edge_agent.site.site import Schedule

    return Policy(
        Origin(check_sensor_name(given["sensor"] or default_sensor_name()), interface),
        given["false_alerts_per_day"],
        [Rule.parse(rule) for rule in given["mute"]],
        Schedule(given["windows"], given["learn_seconds"], given["refine_seconds"]),
        home_of(given),
    )


def live_settings_of(given: Given) -> Settings:
    from edge_agent.delivery.eve import EveLog
    from edge_agent.live.steering import RELOADED, Settings

    keys = []
    if given["operator_key"]:
        from edge_agent.control.keys import OperatorKey

        keys = [OperatorKey.parse(line) for line in given["operator_key"]]
    fixed = {name: value for name, value in given.items() if name not in RELOADED}
    return Settings(policy_of(given, given["iface"]), keys, EveLog(given["eve"]) if given["eve"] else None, fixed)


def home_of(given: Given) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(text.strip(), strict=False) for each in given["home_net"] for text in each.split(",")]
    except ValueError as error:
        raise UserError(f"--home-net: {error}; give networks such as 192.0.2.0/24") from error


def engine_of(given: Given, policy: Policy) -> Engine:
    """For files: with the state folder's profile and what was accepted there, but none of its other incidents."""
    from edge_agent.control.decide import stored
    from edge_agent.engine import Engine
    from edge_agent.store.codec import Profile

    detector, contents = detector_of(given), stored(StateFolder(given["state"]))
    profile = contents.profile if contents.profile and contents.profile.site.fitted_at is not None else None
    if profile is None:
        log.info("No profile, so calibrated in memory on the first flows, and learning on from there.")
    accepted = [incident for incident in contents.incidents.values() if incident.state == "accepted"]
    return Engine(detector, policy, (profile or Profile()).site, accepted)


def broker_of(given: Given) -> Broker | None:
    from edge_agent.delivery.broker import Broker

    url = given["mqtt"] or LOCAL_BROKER
    if url.lower() in ("off", "false"):
        return None
    return Broker.parse(
        url,
        password_file=given["mqtt_password_file"],
        password=os.environ.get("CDA_ADN_MQTT_PASSWORD"),
        ca_file=given["mqtt_ca"],
        cert_file=given["mqtt_cert"],
        key_file=given["mqtt_key"],
    )


def print_events(events: list[dict[str, Any]]) -> None:
    if events:
        print("\n".join(map(json.dumps, events)), flush=True)


def open_output(path: Path | None, sources: Sequence[Path]) -> AbstractContextManager[BinaryIO]:
    from edge_agent.capture.inputs import is_among

    if path is None or str(path) == "-":
        return nullcontext(sys.stdout.buffer)
    if is_among(path, sources):
        raise UserError(f"{path} is also the input; choose another name for the output")
    return path.open("wb")


def started[T](items: Iterator[T]) -> Iterator[T]:
    """Takes the first item now, so that a bad input fails before any output file is touched."""
    return chain(list(islice(items, 1)), items)
