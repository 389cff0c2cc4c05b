"""The sensor's name and its MQTT topics."""

import hashlib
import re
import socket
from pathlib import Path

from edge_agent.errors import UserError

TOPIC_ROOT = "cda-adn"
COMMANDS, ANSWERS = "control/commands", "control/answers"  # a level down, out of the way of cda-adn/+/+
SENSOR_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_PERMANENT = "0"  # addr_assign_type of an address that came with the hardware


def topic(sensor: str, leaf: str) -> str:
    return f"{TOPIC_ROOT}/{sensor}/{leaf}"


def check_sensor_name(name: str) -> str:
    """`name`, if it is safe as one level of a topic."""
    if not re.fullmatch(SENSOR_NAME, name):
        raise UserError(
            f"The sensor name {name[:80]!a} cannot be used in a topic. "
            "Use 1 to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit."
        )
    return name


def default_sensor_name(sysfs: Path = Path("/sys")) -> str:
    """The host name and a digest of the hardware's identity, which a cloned disk image does not carry."""
    host = re.sub(r"[^A-Za-z0-9]+", "-", socket.gethostname().split(".")[0]).strip("-")[:48] or "sensor"
    serial = _read(sysfs / "firmware/devicetree/base/serial-number")
    cards = [card for card in sysfs.glob("class/net/*") if _read(card / "address").strip("0:")]
    # A random address changes at each boot, so it serves only where nothing else tells clones apart.
    cards = [card for card in cards if _read(card / "addr_assign_type") == _PERMANENT or not serial]
    mac = _read(min(cards, key=_how_changeable) / "address") if cards else ""
    return f"{host}-{hashlib.sha256(f'{serial}/{mac}'.encode()).hexdigest()[:8]}"


def _how_changeable(card: Path) -> tuple[bool, bool, bool, str]:
    """Sorts built-in cards first, so that a new bridge or USB adapter does not rename the sensor."""
    virtual = not (card / "device").exists()
    assigned = _read(card / "addr_assign_type") != _PERMANENT
    return virtual, assigned, "/usb" in str(card.resolve()), card.name


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n")
    except OSError:
        return ""
