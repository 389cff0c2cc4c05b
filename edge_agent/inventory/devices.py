"""The site's devices, as flows show them."""

from collections.abc import Sequence

import numpy as np

from edge_agent.events import Event, eve_time
from edge_agent.flows.record import ARP, address_text, mac_text
from edge_agent.inventory.identity import identify
from edge_agent.inventory.networks import Network, as_array
from edge_agent.inventory.records import ADDRESS, CARD, CHANGE, CLOCK, DEVICE, NETWORK, PRESENT, UNCONFIRMED
from edge_agent.rows import Rows

MAX_DEVICES = 32_768
_AT_ONCE = 1024
_ROWS_A_FLOW = 4  # the most that one flow adds to a table


class Inventory:
    def __init__(self, limit: int = MAX_DEVICES) -> None:
        spare = 4 * _AT_ONCE * _ROWS_A_FLOW  # for addresses that may be forged
        self.devices, self.cards = Rows(DEVICE, limit + spare), Rows(CARD, limit + spare)
        self.addresses, self.networks = Rows(ADDRESS, 4 * limit + spare), Rows(NETWORK, spare)
        self.clock = np.zeros(1, CLOCK)
        self.dropped = 0  # confirmed devices, for lack of room
        self._limit, self._home = limit, as_array([])
        self._changes = np.zeros(2 * limit + spare, CHANGE)
        self.configure([], 86400.0)

    def configure(self, home: Sequence[Network], settling_seconds: float) -> None:
        """`home` replaces the inferred networks. A device's silence counts once it is `settling_seconds` old."""
        self._home, self.clock["settling"] = as_array(home), settling_seconds

    @property
    def tables(self) -> dict[str, Rows]:
        return {"devices": self.devices, "addresses": self.addresses, "cards": self.cards, "networks": self.networks}

    @property
    def confirmed(self) -> np.ndarray:
        return self.devices.all.compress(self.devices.all["state"] != UNCONFIRMED)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.devices.all["state"]))

    def identify(self, seen: np.ndarray) -> None:
        """Fills in the OBSERVATIONs' `src` and `dest`."""
        devices, addresses, cards, networks = tables = self.tables.values()
        while len(seen):
            if min(rows.room for rows in tables) < _AT_ONCE * _ROWS_A_FLOW:
                self._make_room()
            count = min(rows.room for rows in tables) // _ROWS_A_FLOW
            arrays = (devices.table, addresses.table, cards.table, networks.table)
            identify(seen[:count], arrays, self._home, self.clock, self._changes)
            seen = seen[count:]

    def address_of(self, device: int) -> str:
        row = self.devices.all[self.devices.find(np.array([device], np.uint64))[0]]
        return address_text(row["hi"], row["lo"])

    def call(self, device: int, flow: np.void | None = None, end: str = "src") -> str:
        """How a sentence names the device, by its address in this flow if one is given."""
        if flow is None:
            return self.address_of(device)
        return (
            address_text(flow[f"{end}_hi"], flow[f"{end}_lo"]) if flow["proto"] <= ARP else mac_text(flow[f"{end}_mac"])
        )

    def facts(self, device: np.void) -> Event:
        return {
            "id": f"{device['key']:016x}",
            "address": address_text(device["hi"], device["lo"]) if device["lo"] else "",
            "mac": mac_text(device["mac"]),
            "name": "",
            "vendor": "",
            "last_seen": eve_time(device["last_seen"]),
        }

    def take_changes(self) -> np.ndarray:
        changes = self._changes[: self.clock["changes"][0]].copy()
        self.clock["changes"] = 0
        return changes

    def _make_room(self) -> None:
        """Forgets unconfirmed addresses, which keep their ids all the same, and then whatever was heard longest ago."""
        devices, addresses, cards, networks = (rows.all for rows in self.tables.values())
        is_kept = devices["state"] != UNCONFIRMED
        # A flood of forged cards must not push out the devices that have been here for long.
        is_latest = _highest(np.where(is_kept, devices["heard"] - devices["met"], -1), self._limit)
        self.dropped += int(np.count_nonzero((devices["state"] == PRESENT) & ~is_latest))
        self.devices.keep(is_kept & is_latest)
        is_owned = self.devices.find(addresses["device"]) >= 0
        self.addresses.keep(is_owned & _highest(addresses["heard"] * is_owned, 4 * self._limit))
        worth = 2 * (self.devices.find(cards["device"]) >= 0) + cards["is_shared"]
        self.cards.keep((worth > 0) & _highest(worth, self._limit))
        self.networks.keep(networks["is_home"] & _highest(networks["partners"] * networks["is_home"], _AT_ONCE))


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    is_chosen = np.zeros(len(values), bool)
    is_chosen[np.argsort(values, kind="stable")[-count:] if len(values) > count else slice(None)] = True
    return is_chosen
