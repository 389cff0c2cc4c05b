"""The discovery messages that make a sensor appear in Home Assistant as one device."""

import json
from importlib.metadata import version

from edge_agent.delivery.sensor import topic

BIRTH_TOPIC = "homeassistant/status"
LAST_ALERT = "last_alert"  # a retained copy, or a reload would leave that entity unknown
DISCOVERY_TOPICS = "homeassistant/+/+/+/config"

_GAUGE = {"state_class": "measurement"}
_DIAGNOSTIC = {"entity_category": "diagnostic"}
_STATES = {"device_class": "enum", "options": ["learning", "watching", "blind", "stopped"]}
# Component, name, topic, template expression, further settings.
_ENTITIES: list[tuple[str, str, str, str, dict]] = [
    (
        "binary_sensor",
        "Incident",
        "status",
        "'ON' if value_json.open_incidents else 'OFF'",
        {"device_class": "problem"},
    ),
    ("sensor", "Last alert", LAST_ALERT, "value_json.alert.signature[:255]", {}),
    ("sensor", "State", "status", "value_json.state", _STATES),
    ("sensor", "Learning", "status", "(100 * value_json.progress) | round", {"unit_of_measurement": "%"}),
    ("sensor", "Devices", "status", "value_json.devices", _GAUGE),
    ("sensor", "Open incidents", "status", "value_json.open_incidents", _GAUGE),
    ("sensor", "Queued events", "status", "value_json.mqtt.queued", _GAUGE | _DIAGNOSTIC),
    ("sensor", "Kernel drops", "status", "value_json.counters.kernel_drops", _GAUGE | _DIAGNOSTIC),
]


def discovery_messages(sensor: str) -> dict[str, str]:
    """Retained payloads by topic."""
    node = f"cda-adn-{sensor.replace('.', '__')}"  # Home Assistant allows no dots here
    device = {"identifiers": [node], "name": f"cda-adn {sensor}", "model": "cda-adn", "sw_version": version("cda-adn")}
    messages = {}
    for component, name, leaf, expression, settings in _ENTITIES:
        key = name.lower().replace(" ", "_")
        config = {
            "name": name,
            "unique_id": f"{node}-{key}",
            "state_topic": topic(sensor, leaf),
            "value_template": "{{ " + expression + " }}",
            "availability_topic": topic(sensor, "availability"),
            "device": device,
        }
        messages[f"homeassistant/{component}/{node}/{key}/config"] = json.dumps(config | settings)
    return messages
