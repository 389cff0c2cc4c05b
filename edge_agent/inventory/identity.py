"""Which device is at each end of a flow.

A device is named after the first address that it had, and follows its network card to later ones. A card that serves
many hosts names none of them, so hosts behind a router, and those of a source without MAC addresses, go by address.
"""

import numpy as np

from edge_agent.compiled import inlined, kernel, mix
from edge_agent.features.services import is_link_scoped
from edge_agent.flows.record import ACK, ARP, ARP_REPLY, ICMPV6, IPV4_PREFIX, TCP, UDP
from edge_agent.inventory import networks as home
from edge_agent.inventory.presence import hear, note, tick
from edge_agent.inventory.records import BORROWED, FALSE_CLAIM, GROUP, HONEST, NEW, SILENT, SWAPPED, TAKEN, UNCONFIRMED
from edge_agent.rows import Table, find, place

OWNER_SECONDS = 900.0  # an address whose owner was heard this recently is in use
_NEWCOMER_SECONDS = 3600.0
_STRAGGLER_SECONDS = 120.0  # records from a device's old address can come this long after it has moved
_CARRIES_OF_A_ROUTER = 3
_DHCP_SERVER, _ROUTER_ADVERTISEMENT = 67, 134

Tables = tuple[Table, Table, Table, Table, Table]  # devices, addresses, cards, networks, names
Sender = tuple[np.uint64, np.uint64, np.uint64, int]  # the halves of an address, a MAC address and a VLAN

# How far an end of a flow shows that it is there.
_ADDRESSED, _SENT, _EXCHANGED, _ON_LINK, _UNASKED = range(5)


@kernel
def identify(seen: np.ndarray, tables: Tables, chosen: np.ndarray, clocks: np.ndarray, changes: np.ndarray) -> None:
    """Fills in each OBSERVATION's `src` and `dest`."""
    clock = clocks[0]
    for row in range(len(seen)):
        one = seen[row]
        flow = one["flow"]
        if flow["emitted"] != clock["time"]:
            tick(flow["emitted"], clock, tables[0], changes)
        source_proof, destination_proof = _proofs(flow, one["to_group"])
        _place_ends(one, source_proof, tables, chosen)
        for side in range(2):
            end, proof = (one["dest"], destination_proof) if side else (one["src"], source_proof)
            sender = (flow["src_hi"], flow["src_lo"], flow["src_mac"], np.int64(flow["vlan"]))
            if side:
                sender = (flow["dest_hi"], flow["dest_lo"], flow["dest_mac"], np.int64(flow["vlan"]))
            if side and one["to_group"]:
                end["device"] = GROUP
            elif end["is_outside"]:
                end["device"] = _outsider(sender, tables[4]) if side else mix(sender[0], sender[1])
            elif proof == _ADDRESSED:
                end["device"] = _look_up(sender, tables[1])
            else:
                end["device"], end["claim"] = _meet(sender, proof, tables, clock, changes)
        source = find(tables[0], one["src"]["device"])
        one["src"]["is_latecomer"] = source >= 0 and tables[0][0][source]["met"] > _NEWCOMER_SECONDS
        if flow["src_mac"]:
            _note_duties(flow, tables[2])


@inlined
def ends_of(operation: np.void, tables: Tables, chosen: np.ndarray) -> tuple[np.uint64, np.uint64, bool]:
    """The devices at an OPERATION's two ends, and whether the second is outside. Nothing is learned from it."""
    vlan = np.int64(operation["vlan"])
    source = (operation["src_hi"], operation["src_lo"], operation["src_mac"], vlan)
    peer = (operation["dest_hi"], operation["dest_lo"], operation["dest_mac"], vlan)
    if operation["dest_mac"] >> np.uint64(40) & np.uint64(1):
        return _by_card(source, tables), GROUP, False
    if operation["dest_lo"] == 0 or home.is_home(peer[0], peer[1], chosen, tables[3]):
        return _by_card(source, tables), _by_card(peer, tables), False
    return _by_card(source, tables), _outsider(peer, tables[4]), True


@inlined
def _by_card(sender: Sender, tables: Tables) -> np.uint64:
    """A request comes before the flow record that would show its device's new address."""
    hi, lo, mac, _ = sender
    row = find(tables[2], mac)
    if row >= 0 and tables[2][0][row]["device"]:
        card = tables[2][0][row]
        if lo == 0 or _is_own(card, sender, _SENT, tables[0]):
            return card["device"]
    return mix(mac, mac) if lo == 0 and hi == 0 else _look_up(sender, tables[1])


@inlined
def _outsider(sender: Sender, names: Table) -> np.uint64:
    """A server outside goes by its registered domain, which is steadier than its address."""
    key = mix(sender[0], sender[1])
    row = find(names, key)
    return names[0][row]["domain"] if row >= 0 and names[0][row]["domain"] else key


@inlined
def _proofs(flow: np.void, to_group: bool) -> tuple[int, int]:
    is_answered = flow["dest_packets"] > 0 and flow["src_packets"] > 0
    if flow["proto"] >= ARP:
        is_unasked = flow["proto"] == ARP and flow["src_flags"] == ARP_REPLY
        return _UNASKED if is_unasked else _ON_LINK, _ON_LINK if is_answered else _ADDRESSED
    if to_group:
        is_on_link = flow["src_mac"] != 0 and flow["dest_mac"] >> np.uint64(40) & np.uint64(1) != 0
        return _ON_LINK if is_on_link and flow["proto"] != TCP else _SENT, _ADDRESSED
    # Anyone can have a server answer a forged packet. Only the true sender goes on from there.
    goes_on = flow["src_flags"] & ACK != 0 if flow["proto"] == TCP else flow["src_packets"] > 1
    return _EXCHANGED if is_answered and goes_on else _SENT, _EXCHANGED if is_answered else _ADDRESSED


@inlined
def _place_ends(one: np.void, proof: int, tables: Tables, chosen: np.ndarray) -> None:
    """Says which ends are outside, and learns from that which networks are the site's and which cards are routers."""
    flow, cards, networks = one["flow"], tables[2], tables[3]
    is_from_home = flow["src_lo"] == 0 or is_link_scoped(flow["src_hi"], flow["src_lo"])
    is_from_home = is_from_home or home.is_home(flow["src_hi"], flow["src_lo"], chosen, networks)
    is_to_home = one["to_group"] or flow["dest_lo"] == 0 or is_link_scoped(flow["dest_hi"], flow["dest_lo"])
    is_to_home = is_to_home or home.is_home(flow["dest_hi"], flow["dest_lo"], chosen, networks)
    is_certain = is_from_home or is_to_home
    if not len(chosen):
        if not is_from_home and flow["proto"] == ARP and flow["dest_packets"] > 0:
            home.adopt(flow["src_hi"], flow["src_lo"], networks)
            is_from_home = is_to_home = True
        elif not is_certain and flow["dest_packets"] > 0:
            is_from_home = home.source_seems_home(flow, networks)
            is_to_home = not is_from_home or home.is_home(flow["dest_hi"], flow["dest_lo"], chosen, networks)
    one["src"]["is_outside"], one["dest"]["is_outside"] = not is_from_home, not is_to_home
    if is_certain and proof == _EXCHANGED and is_from_home != is_to_home:
        router = flow["dest_mac"] if is_from_home else flow["src_mac"]
        if router:
            cards[0][place(cards, router)]["is_shared"] = True


@inlined
def _note_duties(flow: np.void, cards: Table) -> None:
    if flow["proto"] == UDP and flow["dest_port"] == _DHCP_SERVER:
        cards[0][place(cards, flow["src_mac"])]["uses_dhcp"] = True
    elif flow["proto"] == ICMPV6 and flow["src_port"] == _ROUTER_ADVERTISEMENT:
        cards[0][place(cards, flow["src_mac"])]["is_shared"] = True


@inlined
def _key_of(sender: Sender, is_on_link: bool, addresses: Table) -> np.uint64:
    """An address is the same on every VLAN that it is routed over, until two VLANs each have a card that holds it."""
    hi, lo, mac, vlan = sender
    key = mix(hi, lo)
    first = find(addresses, key) if vlan else -1
    if first < 0 or addresses[0][first]["vlan"] == 0 or addresses[0][first]["vlan"] == vlan:
        return key
    twin = mix(key, vlan)
    return twin if find(addresses, twin) >= 0 or (is_on_link and addresses[0][first]["mac"] != mac) else key


@inlined
def _look_up(sender: Sender, addresses: Table) -> np.uint64:
    key = _key_of(sender, False, addresses)
    row = find(addresses, key)
    return addresses[0][row]["device"] if row >= 0 else key


@inlined
def _meet(sender: Sender, proof: int, tables: Tables, clock: np.void, changes: np.ndarray) -> tuple[np.uint64, int]:
    """The device that sent from this address with this card, and what is wrong with that."""
    devices, addresses, cards, _, _ = tables
    hi, lo, mac, vlan = sender
    if hi == 0 and (lo == 0 or lo == IPV4_PREFIX):
        return _meet_card(mac, tables, clock, changes), HONEST
    if proof >= _ON_LINK and mac:
        place(cards, mac)
    card_row, key = find(cards, mac) if mac else -1, _key_of(sender, proof >= _ON_LINK, addresses)
    is_own_card = card_row >= 0 and _is_own(cards[0][card_row], sender, proof, devices)
    if is_own_card and proof == _SENT and cards[0][card_row]["device"] and find(addresses, key) < 0:
        return cards[0][card_row]["device"], HONEST  # forged or brand new, it comes from that card's device
    address, claim = addresses[0][place(addresses, key)], HONEST
    if address["device"] == 0:
        address["device"], address["hi"], address["lo"] = key, hi, lo
    if mac and address["mac"] and mac != address["mac"]:
        if proof == _SENT or (vlan and address["vlan"] and vlan != address["vlan"]):
            return address["device"], HONEST
        card = cards[0][place(cards, mac)]
        claim = _contest(address, card, proof, tables, clock)
        if claim == FALSE_CLAIM:
            return card["device"], claim
        if mac != address["mac"]:
            return address["device"], claim
    if proof >= _ON_LINK and mac:
        address["mac"], address["vlan"] = mac, vlan
    if is_own_card and proof > _SENT:
        _follow_card(cards[0][card_row], address, sender, devices, clock)
    address["heard"] = clock["link"]
    device = devices[0][place(devices, address["device"])]
    if device["lo"] == 0 or (proof > _SENT and _standing(hi, lo) >= _standing(device["hi"], device["lo"])):
        device["hi"], device["lo"] = hi, lo
    if address["mac"]:
        device["mac"], device["vlan"] = address["mac"], address["vlan"]
    hear(device, proof > _SENT, clock, changes)
    if claim != HONEST:
        note(NEW, device, clock, changes)
    return address["device"], claim


@inlined
def _standing(hi: np.uint64, lo: np.uint64) -> int:
    """Which of a device's addresses people know it by."""
    return 0 if is_link_scoped(hi, lo) else 2 if hi == 0 else 1


@inlined
def _meet_card(mac: np.uint64, tables: Tables, clock: np.void, changes: np.ndarray) -> np.uint64:
    """For a sender with no address: one that asks for a lease, or speaks no IP."""
    devices, _, cards, _, _ = tables
    if mac == 0:
        return mix(0, IPV4_PREFIX)
    card = cards[0][place(cards, mac)]
    if card["device"] == 0:
        card["device"] = mix(mac, mac)
    device = devices[0][place(devices, card["device"])]
    device["mac"] = mac
    hear(device, True, clock, changes)
    return card["device"]


@inlined
def _is_own(card: np.void, sender: Sender, proof: int, devices: Table) -> bool:
    """Whether the card sends for itself. IPv6 addresses change daily and unannounced, so any of those is its own."""
    hi, lo, _, _ = sender
    if card["is_shared"] or proof >= _ON_LINK:
        return not card["is_shared"]
    row = find(devices, card["device"])
    return row >= 0 and (hi != 0 or devices[0][row]["lo"] >> np.uint64(10) == lo >> np.uint64(10))


@inlined
def _follow_card(card: np.void, address: np.void, sender: Sender, devices: Table, clock: np.void) -> None:
    hi, lo, mac, _ = sender
    was_held, address["mac"] = address["heard"] > 0 and address["device"] == card["device"], mac
    row = find(devices, card["device"])
    if row < 0:
        card["device"] = address["device"]
        return
    device = devices[0][row]
    has_ipv4, is_ipv4 = device["lo"] != 0 and _standing(device["hi"], device["lo"]) == 2, _standing(hi, lo) == 2
    if is_ipv4 and has_ipv4 and device["lo"] != lo:
        since_move, since_heard = clock["link"] - card["moved"], clock["link"] - device["heard"]
        if was_held and since_move < _STRAGGLER_SECONDS:
            return
        if was_held and since_heard < OWNER_SECONDS and clock["link"] - address["heard"] < 4 * OWNER_SECONDS:
            card["is_shared"], address["device"] = True, address["key"]  # it holds both at once
            return
        card["moved"] = clock["link"]
    if address["device"] != card["device"]:
        by_address = find(devices, address["device"])
        if by_address >= 0 and is_ipv4 and not has_ipv4 and devices[0][by_address]["mac"] == 0:
            device["state"], card["device"] = UNCONFIRMED, address["device"]  # one device, met twice
            device["sightings"] = 0
        else:
            if by_address >= 0 and devices[0][by_address]["mac"] == 0:
                devices[0][by_address]["state"] = UNCONFIRMED
            address["device"] = card["device"]


@inlined
def _contest(address: np.void, card: np.void, proof: int, tables: Tables, clock: np.void) -> int:
    """Another card uses an address that has an owner. If it may, the address becomes its own."""
    devices, _, cards, _, _ = tables
    owner, owners_card = devices[0][place(devices, address["device"])], cards[0][place(cards, address["mac"])]
    mac, is_in_use = card["key"], clock["link"] - address["heard"] < OWNER_SECONDS
    if mac == address["other_mac"] or card["device"] == address["device"] or (card["is_shared"] and proof < _ON_LINK):
        return HONEST
    if proof < _ON_LINK:
        card["carries"] += card["carried"] != address["key"]
        card["carried"], card["is_shared"] = address["key"], card["carries"] >= _CARRIES_OF_A_ROUTER
        if clock["link"] - owner["met"] < _NEWCOMER_SECONDS:
            address["other_mac"] = mac
            return HONEST
    row = find(devices, card["device"])
    has_own_address = row >= 0 and devices[0][row]["lo"] != 0
    is_left = mix(owner["hi"], owner["lo"]) != address["key"] and owners_card["moved"] > 0
    is_leased = not is_in_use and proof != _UNASKED and (card["uses_dhcp"] or owners_card["uses_dhcp"])
    is_same_make = mac >> np.uint64(24) == address["mac"] >> np.uint64(24)
    # An address that its owner has always had is reserved for that place, even where DHCP hands it out.
    is_reserved = owners_card["moved"] == 0 and not has_own_address and (is_same_make or owner["state"] == SILENT)
    if is_left or (is_leased and not is_reserved):
        address["mac"], address["heard"] = mac, 0
        address["device"] = card["device"] if card["device"] else mix(mac, mac)
        return HONEST
    if has_own_address and (is_in_use or proof == _UNASKED):
        return FALSE_CLAIM
    if is_in_use:
        return BORROWED
    # A replacement takes over the old one's habits.
    address["mac"], card["device"], owners_card["device"] = mac, address["device"], 0
    return SWAPPED if is_same_make or is_leased else TAKEN
