"""What addresses and cards are called. Names come from the network, so they are hostile text."""

import re
from collections import defaultdict
from functools import cache, lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
from publicsuffixlist import PSLFILE, PublicSuffixList

from edge_agent.compiled import kernel
from edge_agent.features.services import hashed
from edge_agent.flows.record import mac_text
from edge_agent.protocols import record as r
from edge_agent.rows import Rows

NAME_SIZE = 64
NAME = np.dtype([("key", "u8"), ("domain", "u8"), ("time", "f8"), ("text", f"S{NAME_SIZE}")], align=True)
_HOST_NAMES = np.isin(np.arange(256), (r.DNS, r.TLS, r.HTTP))


@cache
def _rules() -> dict[str, list[str]]:
    """The public suffix list's, by their last label."""
    rules = defaultdict(list)
    for rule in re.findall(r"\n([^/\s]\S*)", Path(PSLFILE).read_text(encoding="utf-8")):
        rules[rule.rpartition(".")[2]].append(rule)
    return dict(rules)


@lru_cache(1 << 11)
def _suffixes(last_label: str) -> PublicSuffixList:
    """Parsing the whole list would take a tenth of a start, and encoding its foreign names longer still."""
    return PublicSuffixList(_rules().get(last_label, []), accept_encoded_idn=False)


@lru_cache(1 << 14)
def domain_of(text: bytes) -> str:
    """The registered domain in a host's name, or in a URL without its scheme. Empty for an address or a local name."""
    host = text.decode(errors="replace").partition("/")[0].partition(":")[0]
    if host.endswith((".arpa", ".local")) or host.rpartition(".")[2].isdigit():
        return ""
    return _suffixes(host.removesuffix(".").rpartition(".")[2].lower()).privatesuffix(host) or ""


def _domain_id(text: bytes) -> int:
    domain = domain_of(text)
    return int.from_bytes(blake2b(domain.encode(), digest_size=8).digest(), "big") if domain else 0


def topics_of(operations: np.ndarray) -> np.ndarray:
    """A hash of each one's text, or where that is a host's name, the id of its registered domain or 0."""
    topics, rows = np.empty(len(operations), np.uint64), np.empty(len(operations), np.int64)
    rows = rows[: _find_hosts(operations, topics, rows)]
    _, first, members = np.unique(topics[rows], return_index=True, return_inverse=True)
    topics[rows] = np.array([*map(_domain_id, operations["text"][rows[first]].tolist())], np.uint64)[members]
    return topics


@kernel
def _find_hosts(operations: np.ndarray, hashes: np.ndarray, rows: np.ndarray) -> int:
    """Each pass over records this large is a trip to memory, and NumPy would make several."""
    count = 0
    for row in range(len(operations)):
        hashes[row] = operations[row]["text_hash"]
        if _HOST_NAMES[operations[row]["protocol"]]:
            rows[count], count = row, count + 1
    return count


@kernel
def _find_namings(operations: np.ndarray, topics: np.ndarray, rows: np.ndarray) -> int:
    count = 0
    for row in range(len(operations)):
        kind = operations[row]["kind"]
        if kind > r.REFUSAL or (operations[row]["protocol"] == r.TLS and kind == r.REQUEST and topics[row]):
            rows[count], count = row, count + 1
    return count


def card_key(mac: Any) -> np.ndarray:
    return hashed(np.asarray(mac, np.uint64).reshape(-1), 1)


def learn_names(names: Rows, operations: np.ndarray, topics: np.ndarray) -> None:
    """An address goes by what it was looked up or greeted as, and a card by what it calls itself."""
    rows = np.empty(len(operations), np.int64)
    rows = rows[: _find_namings(operations, topics, rows)][-names.limit // 2 :]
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
