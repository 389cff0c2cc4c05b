"""How strange a request is that its device has never made, going by what it and the others have made."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from edge_agent.habits.operations import BLOCK_BITS
from edge_agent.incidents import kinds
from edge_agent.incidents.alerts import span_text
from edge_agent.incidents.kinds import Kind
from edge_agent.inventory.names import domain_of
from edge_agent.protocols import record as r
from edge_agent.protocols.actions import ACTIONS, CHANGE, UPLOAD, Action

# A dozen slight ones within the hour add up to an incident, and so do three routine ones.
SLIGHT, ROUTINE, NOTABLE, GRAVE = 0.55, 0.8, 1.5, 3.0
_LIKE_DEVICES = 3
_APPLIANCE_NAMES = 8  # new domains a day; a device that asks for more has a person at it
_ID = re.compile(rb"[^/]*(?:\d|[^/]{12})[^/]*")
_TOPIC_PROTOCOLS = (r.MQTT, r.COAP, r.GOOSE)


class Verdict(NamedTuple):
    kind: Kind
    strength: float
    remark: str  # follows the request in a sentence
    is_lasting: bool = True  # each repetition is evidence, not only the first


def _patterns(text: bytes) -> set[bytes]:
    """A topic with its ids left open, and with its last level left open."""
    return {_ID.sub(b"+", text), *([text.rpartition(b"/")[0] + b"/#"] if b"/" in text else [])}


def _objects(habit: np.void) -> list[tuple[int, int, int]]:
    """The blocks at its two ends."""
    example = habit["example"]
    first, last = int(example["address"]), int(example["address"]) + max(int(example["count"]), 1) - 1
    return [(int(habit["topic"]), int(example["space"]), end >> BLOCK_BITS) for end in (first, last)]


class Precedents:
    """The learned operations, from one refit to the next. A device's are looked at only once it does something new."""

    def __init__(self, habits: np.ndarray) -> None:
        rows = np.flatnonzero((habits["count"] > 0) & (habits["example"]["kind"] == r.REQUEST))
        self._keys = habits["key"][rows]
        self._sources, self._topics = habits["source"][rows], habits["topic"][rows]
        self._is_claim = habits["example"]["effect"][rows] != r.READ
        self._is_name = (self._topics == habits["peer"][rows]) & (self._topics != 0)

    def keys_of(self, source: int) -> np.ndarray:
        return self._keys[self._sources == source]

    def names_of(self, source: int) -> int:
        return int(np.count_nonzero(self._is_name & (self._sources == source)))

    def users_of(self, topic: int, only_claims: bool) -> list[int]:
        return np.unique(self._sources[(self._topics == topic) & (self._is_claim | (not only_claims))]).tolist()


class History:
    """What one device is known to ask of one peer in one protocol."""

    def __init__(self, habits: np.ndarray, age: float) -> None:
        examples = habits["example"]
        self.is_empty, self.span = not len(habits), span_text(age - habits["first"].min(initial=age))
        self.has_changed = bool((examples["effect"] >= r.WRITE).any())
        self.objects: dict[tuple[int, int], set[tuple[int, int, int]]] = defaultdict(set)
        self.patterns: dict[tuple[int, int], set[bytes]] = defaultdict(set)
        for habit in habits:
            action = int(habit["example"]["code"]), int(habit["example"]["variant"])
            self.objects[action].update(_objects(habit))
            self.patterns[action] |= _patterns(habit["example"]["text"])

    def is_near_usual(self, habit: np.void, action: tuple[int, int]) -> bool:
        if habit["example"]["protocol"] in _TOPIC_PROTOCOLS or habit["example"]["protocol"] == r.HTTP:
            return not self.patterns[action].isdisjoint(_patterns(habit["example"]["text"])) or not habit["topic"]
        usual = self.objects[action]
        return all(any((*thing, block + step) in usual for step in (-1, 0, 1)) for *thing, block in _objects(habit))


def judge_name(habit: np.void, visits: float, new_names: float, precedents: Precedents, days: float) -> Verdict | None:
    """An appliance keeps to a few domains. One call to another is an errand; calling again and again is a new habit."""
    is_browsing = max(new_names, precedents.names_of(int(habit["source"])) / max(days, 1)) > _APPLIANCE_NAMES
    if not habit["topic"] or is_browsing or precedents.users_of(int(habit["topic"]), only_claims=False):
        return None
    remark = f"no device here has used the domain {domain_of(habit['example']['text'])} before"
    return Verdict(kinds.NEW_DOMAIN, min(0.3 * visits, NOTABLE), remark)


def judge_request(habit: np.void, history: History, owners: list[str], is_settled: bool) -> Verdict | None:
    """`owners` are the other devices that publish under its text."""
    example = habit["example"]
    protocol, effect, action = (
        int(example["protocol"]),
        example["effect"],
        (int(example["code"]), int(example["variant"])),
    )
    known = ACTIONS.get((protocol, *action))
    if protocol in _TOPIC_PROTOCOLS and effect != r.READ and 0 < len(owners) < _LIKE_DEVICES:
        return Verdict(kinds.FOREIGN_TOPIC, GRAVE, f"only {' and '.join(owners)} did so before")
    if protocol == r.MQTT and effect == r.READ and _is_wide(example["text"]):
        return Verdict(kinds.UNUSUAL_READ, GRAVE, "that takes in other devices' messages")
    has_done_it = bool(history.objects[action])
    if (has_done_it and history.is_near_usual(habit, action)) or (owners and protocol in _TOPIC_PROTOCOLS):
        return None
    never = "it has never done so there" if history.is_empty else f"in {history.span} it has not done so"
    if not is_settled and not history.is_empty and known and protocol not in _TOPIC_PROTOCOLS and _is_routine(known):
        # On its first day a master has yet to show what its operators do. A run of such commands still adds up.
        return Verdict(kinds.UNUSUAL_WRITE if effect == r.WRITE else kinds.CONTROL_COMMAND, ROUTINE, never)
    if effect == r.CONTROL:
        return Verdict(kinds.CONTROL_COMMAND, GRAVE + (not has_done_it), never)
    if effect == r.WRITE and protocol in (*_TOPIC_PROTOCOLS, r.HTTP):
        # These say and send things with a write, so a device's first day shows new ones all the time.
        is_news = is_settled and protocol != r.GOOSE and not history.is_empty
        return Verdict(kinds.UNUSUAL_WRITE, NOTABLE if protocol != r.HTTP else SLIGHT, never) if is_news else None
    if effect == r.WRITE:
        if has_done_it:
            return Verdict(kinds.UNUSUAL_WRITE, GRAVE, f"that is far from all that it has written in {history.span}")
        is_reader = not (history.has_changed or history.is_empty)
        return Verdict(kinds.UNUSUAL_WRITE, GRAVE, f"in {history.span} it has only read" if is_reader else never)
    if history.is_empty or protocol in (r.HTTP, r.TLS):
        return None  # the connection itself is the news, if anything is
    if known is None or UPLOAD in known.techniques:
        return Verdict(kinds.UNUSUAL_READ, NOTABLE, never)
    return Verdict(kinds.UNUSUAL_READ, SLIGHT, never, is_lasting=False) if effect == r.READ else None


def _is_routine(action: Action) -> bool:
    """It sets a value or a switch, as against stopping, restarting, silencing or reprogramming a device."""
    return action.effect >= r.WRITE and set(action.techniques.split()) <= set(CHANGE.split())


def _is_wide(topic_filter: bytes) -> bool:
    levels = topic_filter.split(b"/")
    return b"#" in levels[:2] or levels[0] in (b"+", b"$SYS")
