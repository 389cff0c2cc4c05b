"""All incidents and suspicions, and which of them a finding belongs to."""

from collections.abc import Iterator

from calibration.score import EVIDENCE_SECONDS
from edge_agent.incidents.finding import Finding
from edge_agent.incidents.incident import Behaviour, Incident
from edge_agent.incidents.kinds import DISTRIBUTED_FLOOD, INTERNET_PROBES, NEW_DEVICE, SCANS, UNUSUAL_VOLUME

MOST_NAMED = 5  # a subject's further behaviours open another incident, so that each is named
MOST_BEHAVIOURS = 4096
_UNDER_WAY_SECONDS = 60.0
_FLOOD_ONSET_SECONDS = 15.0
_STRANGERS_NAMED = 3  # more than this on one target and service are a crowd
_PEERS_APART = 2
_SETTLING_IN_SECONDS = 7 * 86400.0
_MOST_LINKS = 1 << 16

Link = tuple[object, ...]


class Register:
    def __init__(self) -> None:
        self.incidents: dict[int, Incident] = {}
        self.subjects: set[int] = set()  # of any of them, now or lately
        self._owners: dict[int, Incident] = {}  # by behaviour
        self._accepted: dict[int, Incident] = {}
        self._links: dict[Link, Incident] = {}  # what each was last seen to do, and with whom
        self._runs: dict[Link, int] = {}  # how many incidents in a row a link has led to

    def __iter__(self) -> Iterator[Incident]:
        return iter(list(self.incidents.values()))

    def enter(self, incident: Incident) -> None:
        """Also after it has been accepted, or that was taken back."""
        self._release(incident)
        self.incidents[incident.id] = incident
        self.subjects.add(incident.subject)
        if incident.state == "accepted":
            self._accepted |= dict.fromkeys(incident.named, incident)
        else:
            self._owners |= dict.fromkeys(incident.behaviours, incident)
        for service in incident.services if incident.is_outbound else ():
            self._links["outbound", incident.subject, service] = incident

    def remove(self, incident: Incident) -> None:
        del self.incidents[incident.id]
        self._release(incident)

    def _release(self, incident: Incident) -> None:
        for key in incident.behaviours:
            for index in (self._owners, self._accepted):
                if index.get(key) is incident:
                    del index[key]

    def accepted(self, finding: Finding) -> list[tuple[Incident, int]]:
        return [(self._accepted[key], key) for key in (*finding.within, finding.behaviour) if key in self._accepted]

    def owner(self, finding: Finding) -> tuple[Incident, int] | None:
        """The incident that has this very behaviour, or a wider one, and that behaviour's key."""
        owners = [(self._owners[key], key) for key in (*finding.within, finding.behaviour) if key in self._owners]
        return max(owners, key=lambda owner: owner[0].is_reported, default=None)

    def owner_of(self, behaviour: int) -> Incident | None:
        return self._owners.get(behaviour)

    def cause_of(self, finding: Finding) -> Incident | None:
        """The incident under way that the finding is a side effect of: its ARP, or its victim's answers."""
        links: list[Link] = []
        if finding.is_upkeep or finding.is_probe:
            links += [("pair", finding.peer, finding.subject), ("victim", finding.subject)]
        if finding.is_upkeep:
            links += [("pair", finding.subject, finding.peer), ("scanner", finding.peer)]
        if self._same_channel(finding):
            return None
        for link in links:
            found = (
                self._links.get(link) if finding.is_upkeep else self._linked(link)
            )  # an accepted scan has its ARP too
            is_under_way = found and found.is_reported and abs(finding.time - found.last) < _UNDER_WAY_SECONDS
            is_answer = finding.is_upkeep and found and found.subject == finding.peer
            if (
                found
                and is_under_way
                and (is_answer or finding.kind.rank <= found.kind.rank)
                and found.id in self.incidents
            ):
                return found
        return None

    def is_flooded(self, now: float) -> bool:
        flood = self._linked(("flood",))
        return flood is not None and now - flood.last < _UNDER_WAY_SECONDS

    def kin(self, finding: Finding) -> Incident | None:
        """The incident that a new behaviour widens."""
        rules = (
            self._same_channel,
            self._routine_probes,
            self._same_spree,
            self._same_errand,
            self._same_round,
            self._same_crowd,
        )
        return next(filter(None, (rule(finding) for rule in rules)), None)

    def _same_channel(self, finding: Finding) -> Incident | None:
        """A connection, the knocking before it, and what is asked inside it."""
        same = self._recent(("channel", finding.subject, finding.peer, finding.service), finding)
        return same if same and same.kind not in SCANS else None

    def _routine_probes(self, finding: Finding) -> Incident | None:
        """Where all of the Internet knocks, one more stranger is routine."""
        probes = self._linked(("probes",))
        is_routine = probes and probes.kind is INTERNET_PROBES and len(probes.hosts) > _STRANGERS_NAMED
        return probes if is_routine and finding.is_inbound and finding.kind.family == "reach" else None

    def _same_spree(self, finding: Finding) -> Incident | None:
        """What the subject began within the hour, of the same family; or if it is new, within its first week."""
        link = ("subject", finding.subject, finding.kind.family)
        own = self._recent(link, finding)
        if (new := self._linked(link)) and new.kind is NEW_DEVICE and finding.time - new.start < _SETTLING_IN_SECONDS:
            own = own or (new if finding.kind.rank <= NEW_DEVICE.rank else None)
        if not own or (own.kind is INTERNET_PROBES and finding.time - own.start > _FLOOD_ONSET_SECONDS):
            return None
        if own.subject != finding.subject and finding.kind in SCANS:  # every scanner is named
            return None
        is_uncounted = finding.kind in SCANS or finding.is_outbound or finding.is_probe
        is_uncounted |= finding.service in own.services and finding.kind.family != "operation"
        return own if is_uncounted or len(own.named) < MOST_NAMED else None

    def _same_errand(self, finding: Finding) -> Incident | None:
        """Servers outside change their addresses, and agree on further ports, as in FTP or a call."""
        links: list[Link] = [("outbound", finding.subject, finding.service)] * finding.is_outbound
        if finding.is_inbound or finding.is_outbound:
            links += [("pair", finding.subject, finding.peer), ("pair", finding.peer, finding.subject)]
        restless = self._linked(("outbound", finding.subject))
        if finding.is_outbound and restless and len(restless.services) > MOST_NAMED:
            links.append(("outbound", finding.subject))  # one that already runs many errands gets updates
        for same in filter(None, map(self._linked, links)):
            if same.is_reported and finding.kind.rank <= max(same.kind.rank, UNUSUAL_VOLUME.rank):
                return same
        return None

    def _same_round(self, finding: Finding) -> Incident | None:
        """One neighbour after another on one service. The first few are each an incident of their own."""
        link = ("round", finding.subject, finding.service, finding.kind.family)
        same = self._linked(link)
        return same if same and same.state == "open" and self._runs.get(link, 0) >= _PEERS_APART else None

    def _same_crowd(self, finding: Finding) -> Incident | None:
        """Devices that take up one service of one peer together. The first few strangers are each named apart."""
        target = ("target", finding.peer, finding.service)
        crowd, size = self._linked(target), self._runs.get(target, 0)
        if not crowd or any(kind in SCANS or kind.family == "crowd" for kind in (crowd.kind, finding.kind)):
            return None
        if size >= _STRANGERS_NAMED:  # whenever the job runs, and whoever has joined it since
            return crowd if finding.kind.rank <= max(crowd.kind.rank, UNUSUAL_VOLUME.rank) else None
        is_alike = (
            crowd.kind.family == finding.kind.family or max(crowd.kind.rank, finding.kind.rank) <= UNUSUAL_VOLUME.rank
        )
        return self._recent(target, finding) if is_alike and not finding.is_stranger else None

    def widen(self, incident: Incident, finding: Finding, words: str) -> None:
        """Makes the finding's behaviour one of the incident's."""
        if len(incident.behaviours) < MOST_BEHAVIOURS:
            incident.behaviours[finding.behaviour] = Behaviour(words, list(finding.size))
            self._owners[finding.behaviour] = incident
        target = ("target", finding.peer, finding.service)
        is_run = self._linked(target) is incident or self._recent(target, finding)
        self._runs[target] = 1 + (self._runs.get(target, 0) if is_run else 0)
        link = ("round", finding.subject, finding.service, finding.kind.family)
        if (earlier := self._linked(link)) is not incident and finding.is_first:
            self._runs[link] = 1 + (self._runs.get(link, 0) if earlier and earlier.state == "open" else 0)
            self._links[link] = incident
        if finding.kind not in SCANS:
            self._links["channel", finding.subject, finding.peer, finding.service] = incident
        incident.widened_at = finding.time
        self._links[target] = self._links["subject", finding.subject, finding.kind.family] = incident

    def link(self, incident: Incident, finding: Finding) -> None:
        if len(self._links) > _MOST_LINKS:
            self._links = {link: kept for link, kept in self._links.items() if link[0] in ("outbound", "probes")}
            self._runs.clear()
            self.subjects = {each.subject for each in self}
        self.subjects.add(finding.subject)
        links: list[Link] = [("pair", finding.subject, finding.peer)]
        links += [("outbound", finding.subject, finding.service), ("outbound", finding.subject)] * finding.is_outbound
        for link in links:
            if incident.is_reported or not ((earlier := self._linked(link)) and earlier.is_reported):
                self._links[link] = incident
        if incident.kind in SCANS:
            self._links["scanner", finding.subject] = incident
        elif incident.kind is DISTRIBUTED_FLOOD:
            self._links["victim", finding.subject] = self._links["flood",] = incident
        elif incident.kind is INTERNET_PROBES:
            self._links["probes",] = incident

    def _linked(self, link: Link) -> Incident | None:
        found = self._links.get(link)
        return found if found and found.state not in ("dismissed", "accepted") and found.id in self.incidents else None

    def _recent(self, link: Link, finding: Finding) -> Incident | None:
        found = self._linked(link)
        is_recent = found and found.state != "closed" and abs(finding.time - found.widened_at) < EVIDENCE_SECONDS
        return found if is_recent else None
