"""A row for each device, peer, operation and object. Requests are tallied as they come, and the odd ones picked out."""

import numpy as np

from edge_agent.compiled import inlined, kernel, mix, signed
from edge_agent.habits import rhythm
from edge_agent.habits.table import HABIT_FIELDS, UNIT, Habits
from edge_agent.inventory.identity import Tables, ends_of
from edge_agent.processor import AHEAD, copy_record, local_record, prefetch
from edge_agent.protocols import record as r
from edge_agent.rows import Rows, Table, find, place

MAX_OPERATION_HABITS = 1 << 17
BLOCK_BITS = 4  # neighbouring registers are one object
VISIT_SECONDS = 300.0
REFUSAL_SECONDS = 600.0  # over which a run of refusals fades
_NAME_SECONDS = 12 * 3600.0
_ROLL_CALL_SECONDS = 30.0
_BEATS_OVERDUE = 5

OPERATION_HABIT = np.dtype(
    [
        *HABIT_FIELDS,
        ("topic", "u8"),  # a hash of its text, or of the registered domain in it
        ("heard", "f8"),
        ("picked_at", "f8"),
        ("overdue_at", "f8"),  # when it was first missed while both its ends were active; -1 once that has been said
        *rhythm.RHYTHM_FIELDS,
        ("visits", "u2"),
        ("level", "f4"),  # of strays, or of refusals
        *((name, "u2", (1,)) for name in ("high", "high_before", "recent_high")),  # of log(1 + level)
        ("is_outbound", "?"),
        ("example", r.OPERATION),
    ],
    align=True,
)
_SPEAKER = np.dtype([("key", "u8"), ("heard", "f8"), ("named_at", "f8"), ("new_names", "f8")])
# Where the operations that are alike are tallied: rows of two speakers, and of a habit or -1. It holds for one call.
_ROUTE = np.dtype(
    [("likeness", "u8"), ("source", "i4"), ("peer", "i4"), ("row", "i4"), ("is_by_name", "?")], align=True
)
_ROUTES = 1 << 15
_new_ahead = local_record(np.dtype([("likenesses", "u8", AHEAD)]))

NEW, EXTRA, MISSING, STOPPED, REFUSED = range(5)
# `index` is the operation's, or -1. `new_names` counts the domains that the source has lately asked for the first time.
PICK = np.dtype([("time", "f8"), ("index", "i4"), ("row", "i4"), ("what", "u1"), ("level", "f4"), ("new_names", "f4")])
AT_ONCE = 1 << 14


class OperationHabits(Habits):
    def __init__(self, limit: int = MAX_OPERATION_HABITS) -> None:
        super().__init__(OPERATION_HABIT, limit)
        self._speakers = Rows(_SPEAKER, 4 * AT_ONCE)
        self._picks, self._roll_call = np.zeros(2 * AT_ONCE, PICK), np.zeros(1)
        self._routes, self._calls = np.zeros(_ROUTES, _ROUTE), 0

    def tally(
        self,
        operations: np.ndarray,
        topics: np.ndarray,
        tables: Tables,
        home: np.ndarray,
        offset: float,
        settled: float,
    ) -> np.ndarray:
        """The PICKs among at most AT_ONCE. A time plus `offset` is an age. Habits from before `settled` can stop."""
        self.make_room(len(operations))
        if self._speakers.room < 2 * len(operations):
            self._speakers.fill([])
        self._calls += 1
        own = self.table, self._speakers.table, self._routes, self._calls, self._roll_call, self._picks
        return self._picks[: _tally(operations, topics, tables, home, offset, settled, *own)].copy()


@inlined
def is_named(protocol: int) -> bool:
    """Its text is a host's name."""
    return protocol == r.DNS or protocol == r.TLS or protocol == r.HTTP


@inlined
def _key(operation: np.void, source: np.uint64, peer: np.uint64, topic: np.uint64) -> np.uint64:
    channel = mix(mix(source, operation["protocol"]), peer)
    if operation["kind"] == r.REFUSAL:
        return channel
    action = mix(channel, signed(operation["code"]) << 8 | signed(operation["variant"]))
    first = signed(operation["address"])
    last = first + max(signed(operation["count"]), 1) - 1
    return mix(mix(action + topic, operation["space"]), (first >> BLOCK_BITS) << 30 ^ last >> BLOCK_BITS)


@inlined
def _is_tallied(operation: np.void) -> bool:
    """Servers act for others, and devices say hello in ways that mean nothing."""
    protocol = operation["protocol"]
    if operation["kind"] > r.REFUSAL or operation["from_server"] or protocol == r.MDNS or protocol == r.DHCP:
        return False
    return protocol != r.MQTT or operation["effect"] != r.OTHER or operation["kind"] == r.REFUSAL


@kernel
def _tally(
    operations: np.ndarray,
    topics: np.ndarray,
    tables: Tables,
    home: np.ndarray,
    offset: float,
    settled: float,
    habits: Table,
    speakers: Table,
    routes: np.ndarray,
    call: int,
    roll_call: np.ndarray,
    picks: np.ndarray,
) -> int:
    count, ahead = signed(0), _new_ahead()["likenesses"]
    for index in range(len(operations)):
        if index % AHEAD == 0:
            _look_ahead(operations[index : index + AHEAD], topics[index:], call, ahead, routes, habits[0])
        operation, time = operations[index], operations[index]["time"]
        if abs(time - roll_call[0]) >= _ROLL_CALL_SECONDS:
            roll_call[0] = time
            count = _call_roll(time, settled, habits, speakers, picks[: count + (len(picks) - count) // 64], count)
        if operation["kind"] > r.REFUSAL or operation["from_server"]:
            continue
        likeness = ahead[index % AHEAD]
        route = routes[likeness % np.uint64(_ROUTES)]
        if route["likeness"] != likeness:
            route["likeness"] = likeness
            _find_route(route, operation, topics[index], tables, home, offset, habits, speakers)
        speaker, row = speakers[0][route["source"]], route["row"]
        speaker["heard"] = speakers[0][route["peer"]]["heard"] = time
        if row < 0:
            continue
        habit = habits[0][row]
        what = _take(habit, operation, time)
        habit["last"] = time + offset
        if what >= 0 and np.floor(time) != habit["picked_at"] and count < len(picks):
            habit["picked_at"], pick = np.floor(time), picks[count]
            pick["time"], pick["index"], pick["row"], pick["what"] = time, index, row, what
            pick["level"], pick["new_names"] = habit["level"], speaker["new_names"]
            if what == NEW:
                pick["level"] = habit["visits"] if route["is_by_name"] else habit["recent_count"]
            count += 1
    return count


@inlined
def _look_ahead(
    operations: np.ndarray, topics: np.ndarray, call: int, ahead: np.ndarray, routes: np.ndarray, habits: np.ndarray
) -> None:
    for index in range(len(operations)):
        ahead[index] = _likeness(operations[index], topics[index], call)
        prefetch(routes, ahead[index] % np.uint64(_ROUTES))
    for index in range(len(operations)):
        row = routes[ahead[index] % np.uint64(_ROUTES)]["row"]
        prefetch(habits["count"], row)
        prefetch(habits["heard"], row)
        prefetch(habits["level"], row)


@inlined
def _likeness(operation: np.void, topic: np.uint64, call: int) -> np.uint64:
    """A hash of all that its route depends on. Most operations repeat a recent one, which spares six look-ups."""
    source = mix(mix(operation["src_hi"], operation["src_lo"]), operation["src_mac"])
    peer = mix(mix(operation["dest_hi"], operation["dest_lo"]), operation["dest_mac"])
    manner = signed(operation["vlan"]) << 16 | signed(operation["kind"]) << 8 | signed(operation["effect"])
    return _key(operation, mix(source, call << 32 | manner), peer, topic)


@inlined
def _find_route(
    route: np.void,
    operation: np.void,
    topic: np.uint64,
    tables: Tables,
    home: np.ndarray,
    offset: float,
    habits: Table,
    speakers: Table,
) -> None:
    """Adds the speakers and the habit, if they are new."""
    source, peer, is_outbound = ends_of(operation, tables, home)
    route["source"], route["peer"], route["row"] = place(speakers, source), place(speakers, ~peer), -1
    if not _is_tallied(operation):
        return
    is_by_name = operation["kind"] == r.REQUEST and is_named(operation["protocol"])
    is_by_name &= is_outbound or operation["protocol"] == r.DNS
    topic = topic if is_by_name or not is_named(operation["protocol"]) else np.uint64(0)
    route["row"] = place(habits, _key(operation, source, topic if is_by_name else peer, topic))
    route["is_by_name"] = is_by_name
    habit, speaker, time = habits[0][route["row"]], speakers[0][route["source"]], operation["time"]
    if habit["source"] == 0:
        habit["source"], habit["peer"], habit["topic"] = source, topic if is_by_name else peer, topic
        habit["first"], habit["is_outbound"] = time + offset, is_outbound or is_by_name
        habit["service"] = signed(operation["proto"]) << 17 | signed(operation["dest_port"])
        copy_record(habit["example"], operation)
        if is_by_name:
            speaker["new_names"] = speaker["new_names"] * np.exp(-abs(time - speaker["named_at"]) / _NAME_SECONDS) + 1
            speaker["named_at"] = time


@inlined
def _take(habit: np.void, operation: np.void, time: float) -> int:
    """What is odd about the operation, or -1."""
    habit["recent_count"] += 1
    what, level = NEW if habit["count"] == 0 else -1, habit["level"]
    if operation["kind"] == r.REFUSAL:
        habit["level"], what = level * np.exp(-abs(time - habit["heard"]) / REFUSAL_SECONDS) + 1, REFUSED
    elif is_named(operation["protocol"]):
        is_visit = abs(time - habit["beat_at"]) >= VISIT_SECONDS
        if is_visit:
            habit["visits"], habit["beat_at"] = min(habit["visits"] + 1, 60_000), time
        what = what if is_visit else -1
    elif operation["effect"] == r.READ or operation["effect"] == r.WRITE:
        beat = rhythm.follow(habit, time)
        if habit["count"] and beat != rhythm.ON_BEAT:
            what = EXTRA if beat == rhythm.EXTRA else MISSING
    habit["heard"], habit["overdue_at"] = time, 0
    if habit["level"] > level:
        habit["recent_high"][0] = max(habit["recent_high"][0], np.uint16(UNIT * np.log1p(habit["level"])))
    return what


@inlined
def _call_roll(now: float, settled: float, habits: Table, speakers: Table, picks: np.ndarray, count: int) -> int:
    """Picks the habits that have stopped, although their source still speaks and their peer is still spoken to."""
    for row in range(habits[1][0]):
        habit = habits[0][row]
        if habit["count"] == 0 or habit["overdue_at"] < 0 or habit["first"] > settled or not rhythm.keeps_time(habit):
            continue
        due = habit["heard"] + max(_BEATS_OVERDUE * habit["period"], 2 * habit["longest_gap"], REFUSAL_SECONDS)
        if now < due:
            continue
        if habit["overdue_at"] == 0:
            source, peer = find(speakers, habit["source"]), find(speakers, ~habit["peer"])
            if source >= 0 and peer >= 0 and min(speakers[0][source]["heard"], speakers[0][peer]["heard"]) > due:
                habit["overdue_at"] = now
        # A device that has just come back may not have reached its first beat yet.
        elif now - habit["overdue_at"] > 2 * habit["period"] + REFUSAL_SECONDS / 2 and count < len(picks):
            habit["overdue_at"], pick = -1, picks[count]
            pick["time"], pick["index"], pick["row"], pick["what"] = now, -1, row, STOPPED
            pick["level"] = now - habit["heard"]
            count += 1
    return count
