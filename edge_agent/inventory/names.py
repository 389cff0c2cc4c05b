"""What addresses and cards are called. Names come from the network, so they are hostile text."""

from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np

from edge_agent.features.services import hashed
from edge_agent.flows.record import mac_text
from edge_agent.protocols import record as r
from edge_agent.rows import Rows

NAME_SIZE = 64
NAME = np.dtype([("key", "u8"), ("domain", "u8"), ("time", "f8"), ("text", f"S{NAME_SIZE}")], align=True)
_HOST_NAMES = np.isin(np.arange(256), (r.DNS, r.TLS, r.HTTP))


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_encoded_idn=False)  # encoding them all takes longer than the rest of a start


@lru_cache(1 << 14)
def domain_of(text: bytes) -> str:
    """The registered domain in a host's name, or in a URL without its scheme. Empty for an address or a local name."""
    host = text.decode(errors="replace").partition("/")[0].partition(":")[0]
    if host.endswith((".arpa", ".local")) or host.rpartition(".")[2].isdigit():
        return ""
    return _suffixes().privatesuffix(host) or ""


def _domain_id(text: bytes) -> int:
    domain = domain_of(text)
    return int.from_bytes(blake2b(domain.encode(), digest_size=8).digest(), "big") if domain else 0


def topics_of(operations: np.ndarray) -> np.ndarray:
    """A hash of each one's text, or where that is a host's name, the id of its registered domain or 0."""
    topics = operations["text_hash"].copy()
    rows = np.flatnonzero(_HOST_NAMES[operations["protocol"]])
    _, first, members = np.unique(topics[rows], return_index=True, return_inverse=True)
    topics[rows] = np.array([*map(_domain_id, operations["text"][rows[first]].tolist())], np.uint64)[members]
    return topics


def card_key(mac: Any) -> np.ndarray:
    return hashed(np.asarray(mac, np.uint64).reshape(-1), 1)


def learn_names(names: Rows, operations: np.ndarray, topics: np.ndarray) -> None:
    """An address goes by what it was looked up or greeted as, and a card by what it calls itself."""
    kind, protocol = operations["kind"], operations["protocol"]
    rows = np.flatnonzero((kind > r.REFUSAL) | ((protocol == r.TLS) & (kind == r.REQUEST) & (topics != 0)))[
        -names.limit // 2 :
    ]
    if not len(rows):
        return
    said = operations.take(rows)
    is_own, is_client_id = said["kind"] == r.OWN_NAME, said["protocol"] == r.MQTT
    keys = np.where(is_own, card_key(said["src_mac"]), hashed(said["dest_hi"], said["dest_lo"]))
    keys = np.where(is_client_id, ~hashed(said["src_hi"], said["src_lo"]), keys)  # its card may be a router's
    if names.room < len(keys):
        worth = np.where(names.all["domain"] == 0, np.inf, 0.0)  # servers outside are looked up again soon
        is_kept = np.ones(len(names), bool)
        is_kept[np.lexsort((names.all["time"], worth))[: len(keys) + names.limit // 8]] = False
        names.keep(is_kept)
    places = names.place(keys)
    names.all["time"][places], names.all["text"][places] = said["time"], said["text"]
    names.all["domain"][places] = topics[rows] * _HOST_NAMES[said["protocol"]]


def vendor_of(mac: int) -> str:
    if mac == 0 or mac >> 41 & 1:  # none, or made up by its user
        return ""
    import asyncio

    import aiooui

    if not aiooui.is_loaded():
        asyncio.run(aiooui.async_load())
    return aiooui.get_vendor(mac_text(mac)) or ""
