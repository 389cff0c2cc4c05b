"""Runs a verb on a state folder. The command line and the broker both end here, and get the same plain result."""

import base64
import time
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from edge_agent.control import decide, verbs
from edge_agent.control.habits import find_device, habit_rows, link_rows
from edge_agent.control.rollout import restore_model, roll_out
from edge_agent.errors import UserError
from edge_agent.events import Event
from edge_agent.evidence.history import recall
from edge_agent.incidents.alerts import current
from edge_agent.incidents.incident import Incident
from edge_agent.site.folder import StateFolder
from edge_agent.site.listing import device_rows
from edge_agent.site.site import Site
from edge_agent.store.decisions import mutes_in


@dataclass(frozen=True)
class Gateway:
    state: StateFolder
    backend: str = "auto"
    live_site: Site | None = None  # a running agent's, which is ahead of the stored one
    now: Callable[[], float] = time.time
    live_status: dict[str, Any] | None = None
    pinned_model: Path | None = None  # the agent's --model

    def perform(self, verb: verbs.AnyVerb, operator: str) -> Any:
        """Raises UserError."""
        return self._query(verb) if verb.is_query else self._change(verb, operator)

    def _query(self, verb: verbs.AnyVerb) -> Any:
        if self.live_site is None and not self.state.has_profile:
            raise UserError(f"no agent has used the state folder {self.state.path}; start one, or check --state")
        match verb:
            case verbs.Status():
                return self.live_status or self.state.read_status()
            case verbs.History(name, around, seconds):
                end = self.now() if around is None else around + seconds / 2
                return recall(self.state.history, self._device_or_address(name), end - seconds, end, self._incidents())
            case verbs.Incidents(None):
                return [*map(_listed, sorted(self._incidents().values(), key=lambda each: each.start))]
            case verbs.Incidents(str(name)):
                incident = decide.find_incident(self.state, name)
                return [_listed(incident, behaviours=decide.covered(incident))]
            case verbs.Devices():
                return device_rows(self._site())
            case verbs.Habits(name):
                device = find_device(device_rows(site := self._site()), name)
                return {"device": device, "habits": habit_rows(site, self._incidents(), int(device["id"], 16))}
            case verbs.Links():
                return link_rows(self._site(), self._incidents())
            case verbs.Evidence(name):
                incident = decide.find_incident(self.state, name)
                try:
                    pcap = (self.state.evidence / f"{incident.name}.pcap").read_bytes()
                except FileNotFoundError:
                    raise UserError(f"no packets of incident {incident.name} are kept") from None
                return {"incident": incident.name, "pcap": base64.b64encode(pcap).decode()}
            case verbs.Mutes():
                decisions = decide.stored(self.state, with_profile=False).decisions
                return [mute.facts(self.now()) for mute in mutes_in(decisions) if mute.end > self.now()]
            case verbs.Audit():
                return [each.facts for each in decide.stored(self.state, with_profile=False).decisions]
        raise UserError(f"this release can't answer {verb.name}")

    def _change(self, verb: verbs.AnyVerb, operator: str) -> Any:
        match verb:
            case verbs.Accept(name):
                return {"allowed": decide.accept(self.state, name, operator)}
            case verbs.Mute(rule, seconds, reason, start):
                now = self.now()
                start = now if start is None else start
                if start + seconds <= now:
                    raise UserError("that mute would be over already; check its start, and the gateway's clock")
                return decide.mute(self.state, rule, start, start + seconds, reason, operator).facts(now)
            case verbs.Unmute(name):
                return [mute.facts(self.now()) for mute in decide.unmute(self.state, name, self.now(), operator)]
            case verbs.Relearn():
                return decide.install(self.state, None, operator)
            case verbs.Restore("profile"):
                return decide.restore(self.state, operator)
            case verbs.Rollout() | verbs.Restore("model") if self.pinned_model:
                raise UserError(f"the agent's config pins the model {self.pinned_model}; remove `model` from it first")
            case verbs.Rollout():
                return roll_out(self.state, verb, self.backend, operator)
            case verbs.Restore("model"):
                return restore_model(self.state, operator)
        raise UserError(f"this release can't do {verb.name}")

    def _device_or_address(self, name: str) -> int | str:
        """Strangers and forged sources aren't in the inventory."""
        try:
            return int(find_device(device_rows(self._site()), name)["id"], 16)
        except UserError as unknown:
            try:
                return str(ip_address(name))
            except ValueError:
                raise unknown from None

    def _incidents(self) -> dict[int, Incident]:
        incidents = decide.stored(self.state, with_profile=False).incidents
        return {case: incident for case, incident in incidents.items() if incident.alert}

    def _site(self) -> Site:
        if self.live_site is not None:
            return self.live_site
        profile = decide.stored(self.state).profile
        return profile.site if profile else Site()


def _listed(incident: Incident, **more: Any) -> Event:
    alert = current(incident)
    more |= {"standing": incident.state, "device": f"{incident.subject:016x}"}
    return alert | {"incident": alert["incident"] | more}
