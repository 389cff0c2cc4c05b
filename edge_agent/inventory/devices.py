"""The site's devices, as flows show them."""

from collections.abc import Sequence

import numpy as np

from edge_agent.events import Event, eve_time
from edge_agent.features.services import hashed
from edge_agent.flows.record import address_text, mac_text
from edge_agent.inventory.identity import Tables, identify
from edge_agent.inventory.names import NAME, card_key, vendor_of
from edge_agent.inventory.networks import Network, as_array
from edge_agent.inventory.records import ADDRESS, CARD, CHANGE, CLOCK, DEVICE, NETWORK, PRESENT, UNCONFIRMED
from edge_agent.rows import Rows, highest
from edge_agent.text import printable

MAX_DEVICES = 32_768
_AT_ONCE = 1024
_ROWS_A_FLOW = 4  # the most that one flow adds to a table


class Inventory:
    def __init__(self, limit: int = MAX_DEVICES) -> None:
        spare = 4 * _AT_ONCE * _ROWS_A_FLOW  # for addresses that may be forged
        self.devices, self.cards = Rows(DEVICE, limit + spare), Rows(CARD, limit + spare)
        self.addresses, self.networks = Rows(ADDRESS, 4 * limit + spare), Rows(NETWORK, spare)
        self.names = Rows(NAME, 2 * limit + spare)
        self.clock = np.zeros(1, CLOCK)
        self.dropped = 0  # confirmed devices, for lack of room
        self._limit, self.home = limit, as_array([])
        self._changes = np.zeros(2 * limit + spare, CHANGE)
        self.configure([], 86400.0)

    def configure(self, home: Sequence[Network], settling_seconds: float) -> None:
        """`home` replaces the inferred networks. A device's silence counts once it is `settling_seconds` old."""
        self.home, self.clock["settling"] = as_array(home), settling_seconds

    @property
    def tables(self) -> dict[str, Rows]:
        return {name: getattr(self, name) for name in ("devices", "addresses", "cards", "networks", "names")}

    @property
    def confirmed(self) -> np.ndarray:
        return self.devices.all.compress(self.devices.all["state"] != UNCONFIRMED)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.devices.all["state"]))

    @property
    def arrays(self) -> Tables:
        return self.devices.table, self.addresses.table, self.cards.table, self.networks.table, self.names.table

    def identify(self, seen: np.ndarray) -> None:
        """Fills in the OBSERVATIONs' `src` and `dest`."""
        growing = self.devices, self.addresses, self.cards, self.networks
        while len(seen):
            if min(rows.room for rows in growing) < _AT_ONCE * _ROWS_A_FLOW:
                self._make_room()
            count = min(rows.room for rows in growing) // _ROWS_A_FLOW
            identify(seen[:count], self.arrays, self.home, self.clock, self._changes)
            seen = seen[count:]

    def address_of(self, device: int) -> str:
        row = self._row_of(device)
        return "" if row is None else address_text(row["hi"], row["lo"])

    def call(self, device: int, flow: np.void | None = None, end: str = "src") -> str:
        """How a sentence names the device, by its address in this flow if one is given."""
        row = self._row_of(device)
        hi, lo, mac = (0, 0, 0) if row is None else (row["hi"], row["lo"], row["mac"])
        if flow is not None:
            hi, lo = flow[f"{end}_hi"], flow[f"{end}_lo"]
            mac = mac if lo else flow[f"{end}_mac"]
        name, address = self._name_of(hi, lo, mac), address_text(hi, lo) if hi or lo else mac_text(mac)
        return f"{name} ({address})" if name else address

    def facts(self, device: np.void) -> Event:
        return {
            "id": f"{device['key']:016x}",
            "address": address_text(device["hi"], device["lo"]) if device["lo"] else "",
            "mac": mac_text(device["mac"]),
            "name": self._name_of(device["hi"], device["lo"], device["mac"]),
            "vendor": vendor_of(int(device["mac"])),
            **({"vlan": int(device["vlan"])} if device["vlan"] else {}),
            "first_seen": eve_time(device["first_seen"]),
            "last_seen": eve_time(device["last_seen"]),
        }

    def _row_of(self, device: int) -> np.void | None:
        (row,) = self.devices.find(np.array([device], np.uint64))
        return self.devices.all[row] if row >= 0 else None

    def _name_of(self, hi: int, lo: int, mac: int) -> str:
        """What it calls itself, else what others call it, else its MQTT client id."""
        address = hashed(np.array([hi], np.uint64), np.array([lo], np.uint64))
        rows = self.names.find(np.concatenate([card_key(mac)[: bool(mac)], address, ~address]))
        texts = self.names.all["text"][rows[rows >= 0]]
        return printable(texts[0].decode(errors="backslashreplace").removesuffix(".local")) if len(texts) else ""

    def take_changes(self) -> np.ndarray:
        changes = self._changes[: self.clock["changes"][0]].copy()
        self.clock["changes"] = 0
        return changes

    def _make_room(self) -> None:
        """Forgets unconfirmed addresses, which keep their ids all the same, and then whatever was heard longest ago."""
        devices, addresses, cards, networks, _ = (rows.all for rows in self.tables.values())
        is_kept = devices["state"] != UNCONFIRMED
        # A flood of forged cards must not push out the devices that have been here for long.
        is_latest = highest(np.where(is_kept, devices["heard"] - devices["met"], -1), self._limit)
        self.dropped += int(np.count_nonzero((devices["state"] == PRESENT) & ~is_latest))
        self.devices.keep(is_kept & is_latest)
        is_owned = self.devices.find(addresses["device"]) >= 0
        self.addresses.keep(is_owned & highest(addresses["heard"] * is_owned, 4 * self._limit))
        worth = 2 * (self.devices.find(cards["device"]) >= 0) + cards["is_shared"]
        self.cards.keep((worth > 0) & highest(worth, self._limit))
        self.networks.keep(networks["is_home"] & highest(networks["partners"] * networks["is_home"], _AT_ONCE))
