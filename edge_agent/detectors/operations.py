"""Odd operations to findings: first requests, broken rhythms and runs of refusals."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from edge_agent.detectors.requests import GRAVE, NOTABLE, History, Precedents, Verdict, judge_name, judge_request
from edge_agent.detectors.words import flow_fields, reason
from edge_agent.features.services import service_text
from edge_agent.flows.record import FLOW
from edge_agent.habits.operations import EXTRA, NEW, REFUSED, STOPPED
from edge_agent.habits.table import UNIT
from edge_agent.incidents import kinds
from edge_agent.incidents.alerts import span_text
from edge_agent.incidents.finding import Account, Finding
from edge_agent.incidents.mute import Rule, muted
from edge_agent.inventory.names import domain_of
from edge_agent.inventory.records import SILENT
from edge_agent.protocols import record as r
from edge_agent.protocols import words
from edge_agent.site.site import Site

_FEWEST_STRAYS = 2.9
_FEWEST_REFUSALS = {r.DNS: 100.0, r.HTTP: 30.0, r.TLS: 30.0}  # ordinary life has many of these
_FEWEST_OTHER_REFUSALS = 8.0
_MOST_JUDGED = 1 << 14


class OperationDetector:
    """Holds from one refit to the next."""

    def __init__(self, site: Site, is_settled: bool) -> None:
        self._site, self._is_settled = site, is_settled
        self._precedents, self._age = Precedents(site.operations.all), site.age
        self._histories: dict[tuple[int, int, int], History] = {}
        self._verdicts: dict[int, Verdict | None] = {}

    def findings(
        self, picks: np.ndarray, operations: np.ndarray, mute: Sequence[Rule]
    ) -> Iterator[tuple[Finding | None, int, np.void]]:
        """In time, each with its habit's row and a flow record of its connection. None stands for a muted one."""
        habits = self._site.operations.all
        usual = np.expm1(
            np.maximum(habits["high"][:, 0][picks["row"]], habits["high_before"][:, 0][picks["row"]]) / UNIT
        )
        is_odd = np.isin(picks["what"], (NEW, STOPPED)) | (picks["level"] > np.maximum(2 * usual, _FEWEST_STRAYS))
        for time, index, row, what, level, new_names in picks[is_odd].tolist():
            habit = habits[row]
            verdict = self._first(habit, level, new_names) if what == NEW else _off_pattern(habit, what, level)
            if verdict:
                operation = (operations[index] if index >= 0 else habit["example"]).copy()
                flow = _as_flow(operation)
                is_muted = bool(mute) and muted(mute, flow)[0]
                yield None if is_muted else self._finding(habit, operation, flow[0], verdict, time, what), row, flow[0]

    def _first(self, habit: np.void, count: float, new_names: float) -> Verdict | None:
        if habit["topic"] == habit["peer"]:
            return judge_name(habit, count, new_names, self._precedents, self._age / 86400)
        if (key := int(habit["key"])) not in self._verdicts:
            if len(self._verdicts) > _MOST_JUDGED:
                self._verdicts.clear()
            self._verdicts[key] = judge_request(habit, self._history(habit), self._owners(habit), self._is_settled)
        verdict = self._verdicts[key]
        return verdict if verdict and (verdict.is_lasting or count == 1) else None

    def _history(self, habit: np.void) -> History:
        source, peer, protocol = channel = int(habit["source"]), int(habit["peer"]), int(habit["example"]["protocol"])
        if channel not in self._histories:
            table = self._site.operations
            rows = table.find(self._precedents.keys_of(source))
            own = table.all.take(rows[rows >= 0])
            self._histories[channel] = History(
                own[(own["peer"] == peer) & (own["example"]["protocol"] == protocol)], self._age
            )
        return self._histories[channel]

    def _owners(self, habit: np.void) -> list[str]:
        """Those that have fallen silent have left their topic to a successor."""
        inventory = self._site.inventory
        users = self._precedents.users_of(int(habit["topic"]), only_claims=True) if habit["topic"] else []
        rows = inventory.devices.find(np.array([user for user in users if user != habit["source"]], np.uint64))
        devices = inventory.devices.all[rows[rows >= 0]]
        return [inventory.call(device["key"]) for device in devices[devices["state"] != SILENT][:8]]

    def _finding(
        self, habit: np.void, operation: np.void, flow: np.void, verdict: Verdict, time: float, what: int
    ) -> Finding:
        source, peer, is_name = int(habit["source"]), int(habit["peer"]), verdict.kind is kinds.NEW_DOMAIN
        return Finding(
            time=time // 1 + 1,
            start=time if what in (NEW, EXTRA, REFUSED) else time - float(habit["period"]),
            end=time,
            flows=1,
            strength=verdict.strength,
            kind=verdict.kind,
            subject=source,
            peer=peer,
            service=0 if is_name else int(habit["service"]),
            behaviour=(source ^ peer if is_name else int(habit["key"])) ^ (what > NEW),
            is_first=what == NEW,
            is_grave=verdict.strength >= GRAVE,
            is_outbound=bool(habit["is_outbound"]),
            account=cache(partial(self._account, source, peer, operation, flow, verdict, what)),
        )

    def _account(
        self, source: int, peer: int, operation: np.void, flow: np.void, verdict: Verdict, what: int
    ) -> Account:
        inventory, protocol, fields = self._site.inventory, words.protocol_name(operation), flow_fields(flow)
        name, other = inventory.call(source, flow, "src"), inventory.call(peer, flow, "dest")
        thing = " ".join(filter(None, (f'"{words.operation_name(operation)}"', words.object_of(operation))))
        if verdict.kind is kinds.NEW_DOMAIN:
            text, behaviour = (
                f"{words.phrase(operation)} again and again",
                f"using the domain {domain_of(operation['text'])}",
            )
        elif what == NEW:
            text, behaviour = f"{words.phrase(operation)} on {other}, over {protocol}", f"sending {thing} to {other}"
        elif what == REFUSED:
            text, behaviour = (
                f"keeps being refused by {other} over {protocol}, lately for {thing}",
                f"being refused by {other}",
            )
        else:
            text, behaviour = (
                f"is off its beat with {thing} to {other}, over {protocol}",
                f"sending {thing} to {other} off its beat",
            )
        reasons, service = (
            [reason(verdict.kind.name, f"{text}; {verdict.remark}")],
            service_text(int(flow["proto"]) << 17 | int(flow["dest_port"])),
        )
        if verdict.kind.family == "operation" and what == NEW:
            code = int(operation["code"])
            reasons.append(
                reason("operation", f'the request was {protocol} {code}, "{words.operation_name(operation)}"', code)
            )
        techniques = words.techniques(operation) if what != REFUSED else []
        return Account(
            fields["src_ip"],
            name,
            f"{name} {behaviour}",
            reasons,
            fields | {"app_proto": protocol},
            other,
            service,
            techniques=techniques,
        )


def _off_pattern(habit: np.void, what: int, level: float) -> Verdict | None:
    if what == REFUSED:
        is_run = level >= _FEWEST_REFUSALS.get(int(habit["example"]["protocol"]), _FEWEST_OTHER_REFUSALS) - 0.5
        return Verdict(kinds.REFUSALS, NOTABLE, f"about {level:.0f} times within 10 min") if is_run else None
    pace = f"it usually comes every {span_text(float(habit['period']))}"
    if what == STOPPED:
        return Verdict(kinds.BROKEN_RHYTHM, NOTABLE, f"{pace}, but has not for {span_text(level)}")
    lately = "extra ones keep coming" if what == EXTRA else "some keep going missing"
    return Verdict(kinds.BROKEN_RHYTHM, min(NOTABLE * level / _FEWEST_STRAYS, GRAVE), f"{pace}, but {lately}")


def _as_flow(operation: np.void) -> np.ndarray:
    flow = np.zeros(1, FLOW)
    for name in {*(FLOW.names or ())} & {*(r.OPERATION.names or ())}:
        flow[name] = operation[name]
    flow["start"] = flow["end"] = operation["time"]
    return flow
