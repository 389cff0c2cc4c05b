"""Scored flows to findings: one for each behaviour and second, so that a flood costs the tracker as much as a flow."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from edge_agent.detectors.claims import claims_of
from edge_agent.detectors.conduct import Conduct
from edge_agent.detectors.creep import Creep
from edge_agent.detectors.leeway import leeway_for
from edge_agent.detectors.words import Describer
from edge_agent.features.catalog import MEASURE_NAMES, NOVELTIES
from edge_agent.features.keys import KeySet, numbered
from edge_agent.features.services import hashed
from edge_agent.flows.record import PROTOCOL_NAMES, SCTP, TCP, UDP
from edge_agent.habits.baseline import Baseline
from edge_agent.incidents import kinds
from edge_agent.incidents.finding import ANY, Account, Finding
from edge_agent.incidents.incident import MOST_COUNTED
from edge_agent.inference.scorer import Scored
from edge_agent.inventory.devices import Inventory

_FIRST_CONTROL = np.float32(2)  # whatever the network says
SIZES = [MEASURE_NAMES.index(name) for name in ("byte_trend", "bytes_received", "flow_trend")]
HAS_PORTS = np.isin(np.arange(len(PROTOCOL_NAMES)), (TCP, UDP, SCTP))
_RANKS = np.array([kind.rank for kind in kinds.KINDS])
_IS_CROWD, _IS_CLAIM = (np.array([kind.family == name for kind in kinds.KINDS]) for name in ("crowd", "claim"))
_IS_SPREAD = _IS_CROWD | np.array([kind in kinds.SCANS for kind in kinds.KINDS])


@dataclass(frozen=True)
class FlowDetector:
    """Holds from one refit to the next."""

    baseline: Baseline
    inventory: Inventory
    creep: Creep
    vacancies: Callable[[], KeySet]  # the services of peers that a silent device used
    is_settled: bool
    suspect: float  # a weaker flow matters only if it is a first, and of a host that is in a case
    involved: Set[int]

    def findings(self, scored: Scored, is_muted: np.ndarray) -> Iterator[tuple[Finding, np.ndarray]]:
        """In time, and the most telling of each second first, each with the rows of its flows. Updates the scores."""
        seen, features = scored.seen, scored.features
        claimed, claim_kinds = claims_of(seen, features, self.baseline, self.is_settled)
        crept, creep_kinds = self.creep.found(seen, features)
        is_first, sources, peers = features["new_channel"] > 0, seen["src"]["device"], seen["dest"]["device"]
        is_strong = np.maximum(scored.scores, np.maximum(claimed, crept)) > self.suspect
        is_strong |= is_first & (features["control"] > 0)
        if len(weak := np.flatnonzero(is_first & ~is_strong)):
            hosts = [np.fromiter(self.involved, np.uint64), sources[is_strong], peers[is_strong]]
            involved = KeySet(np.concatenate(hosts))
            is_first[weak] = involved.has(sources[weak]) | involved.has(peers[weak])
        rows = np.flatnonzero((is_strong | is_first) & ~is_muted)
        if not len(rows):
            return
        conduct = Conduct(scored, rows)
        numbers = conduct.kinds()
        claimed, claim_kinds, crept, creep_kinds = map(conduct.own, (claimed, claim_kinds, crept, creep_kinds))
        is_blatant = conduct.is_blatant(numbers) | (claimed > 0)
        strengths = np.maximum(conduct.own(scored.scores), _FIRST_CONTROL * conduct.is_first_control)
        strengths /= leeway_for(conduct, numbers, self.baseline, self.vacancies, self.is_settled)
        numbers = np.where(claimed > 0, claim_kinds, np.where(crept > 0, creep_kinds, numbers))
        scored.scores[rows] = strengths = np.maximum(strengths, np.maximum(claimed, crept))
        yield from self._grouped(conduct, numbers, strengths, is_blatant)

    def _grouped(
        self, conduct: Conduct, numbers: np.ndarray, strengths: np.ndarray, is_blatant: np.ndarray
    ) -> Iterator[tuple[Finding, np.ndarray]]:
        seen, flows = conduct.seen, conduct.seen["flow"]
        subjects, peers, behaviours = _behaviours(conduct, numbers)
        ticks = np.cumsum(np.r_[0, flows["emitted"][1:] != flows["emitted"][:-1]])
        order, starts, top = _groups(hashed(behaviours, ticks.view(np.uint64)), strengths)
        ends = np.r_[starts[1:], len(order)]
        sizes = np.column_stack([np.maximum.reduceat(seen["measures"][:, size][order], starts) for size in SIZES])
        is_alone = np.minimum(flows["src_packets"][top], flows["dest_packets"][top]) == 0
        columns = {
            "time": flows["emitted"][top],
            "start": np.minimum.reduceat(flows["start"][order], starts),
            "end": np.maximum.reduceat(flows["end"][order], starts),
            "flows": ends - starts,
            "strength": strengths[top],
            "subject": subjects[top],
            "peer": peers[top],
            "service": seen["service"][top],
            "behaviour": behaviours[top],
            "is_first": conduct.has("new_channel")[top],
            "is_outbound": seen["dest"]["is_outside"][top],
            "is_inbound": seen["src"]["is_outside"][top],
            "within": _alternatives(conduct, top, _IS_CLAIM[numbers[top]]),
            "size": sizes * ~_IS_SPREAD[numbers[top], None],
            "is_blatant": np.logical_or.reduceat(is_blatant[order], starts),
            "is_grave": conduct.is_first_control[top] | _IS_CLAIM[numbers[top]],
            "is_probe": conduct.is_probe[top],
            "is_upkeep": conduct.is_upkeep[top],
            "is_stranger": conduct.has("new_device")[top],
            "is_one_of_many": conduct.has("odd_new_sources")[top] & is_alone,
        }
        hosts = np.where(_IS_CROWD[numbers], seen["src"]["device"], seen["dest"]["device"])[order]
        ports, has_port = flows["dest_port"][order], HAS_PORTS[flows["proto"][order]]
        counted = np.minimum(ends, starts + MOST_COUNTED * (conduct.is_probe[top] | _IS_SPREAD[numbers[top]]))
        turns = np.lexsort(
            (behaviours[top], -strengths[top], -_RANKS[numbers[top]], conduct.is_upkeep[top], ticks[top])
        )
        per_turn = (
            each[turns].tolist() for each in (numbers[top], conduct.rows[top], starts, counted, ends, *columns.values())
        )
        for number, row, start, last_counted, end, *values in zip(*per_turn, strict=True):
            finding = Finding(
                kind=kinds.KINDS[number],
                account=cache(partial(self._account, conduct.scored, row, kinds.KINDS[number])),
                hosts=hosts[start:last_counted].tolist(),
                ports=ports[start:last_counted][has_port[start:last_counted]].tolist(),
                **dict(zip(columns, values, strict=True)),
            )
            yield finding, conduct.rows[order[start:end]]

    def _account(self, scored: Scored, row: int, kind: kinds.Kind) -> Account:
        one, features = scored.seen[row], scored.features
        reference = int(features.references[row])
        describer = Describer(one, self.inventory, self.baseline.usual(reference))
        errors = {
            name: float(error)
            for name, error in zip(scored.names, scored.errors[row], strict=True)
            if features[name][row]
        }
        if features["new_channel"][row]:  # true, even where the network sees nothing in it
            errors = {name: 1e-3 for name in NOVELTIES if features[name][row]} | {n: e for n, e in errors.items() if e}
        return describer.account(kind, errors, self.creep.grown(one, reference))


def _groups(keys: np.ndarray, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An order that brings equal keys together, where each group starts in it, and each group's strongest row."""
    groups = numbered(keys)
    order = np.argsort(groups.astype(np.min_scalar_type(len(keys))), kind="stable")  # short numbers sort in one pass
    counts, strengths = np.bincount(groups), strengths[order]
    starts = np.cumsum(counts) - counts
    is_weaker = strengths < np.repeat(np.maximum.reduceat(strengths, starts), counts)
    return order, starts, np.maximum.reduceat(order * ~is_weaker, starts)


def behaviour_keys(subjects: np.ndarray, peers: np.ndarray | np.uint64, services: np.ndarray | np.uint64) -> np.ndarray:
    return hashed(hashed(subjects, services), peers)


def _behaviours(conduct: Conduct, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each flow's subject and peer, and a key for what the one does with the other."""
    seen, anyone = conduct.seen, np.uint64(ANY)
    source, destination, service = seen["src"]["device"], seen["dest"]["device"], seen["service"].astype(np.uint64)
    is_crowd, is_claim = _IS_CROWD[numbers], _IS_CLAIM[numbers]
    is_destinations = is_claim & (seen["dest"]["claim"] > seen["src"]["claim"])
    subjects = np.where(conduct.is_mob, anyone, np.where(is_crowd | is_destinations, destination, source))
    peers = np.where(is_crowd, anyone, np.where(is_destinations, source, destination))
    is_routine = numbers == kinds.INTERNET_PROBES.number
    targets, claims = np.where(numbers == kinds.HOST_SWEEP.number, anyone, peers), seen.compress(is_claim)["flow"]
    claimed = (hashed(claims[f"{end}_lo"], claims[f"{end}_mac"]) for end in ("dest", "src"))
    targets[is_claim] = np.where(is_destinations[is_claim], *claimed)
    keys = behaviour_keys(
        np.where(is_routine, anyone, subjects),
        targets,
        np.where(is_claim | is_routine | conduct.is_mob | (numbers == kinds.PORT_SCAN.number), anyone, service),
    )
    # Knocking at a door is not the same as going in, so accepting the one doesn't allow the other.
    return subjects, peers, keys + (is_routine | (conduct.is_probe & ~_IS_SPREAD[numbers] & ~is_claim))


def _alternatives(conduct: Conduct, top: np.ndarray, is_claim: np.ndarray) -> np.ndarray:
    """(findings, 3), or 0: the channel that each is on, and the scan and the sweep that it may be the start of."""
    seen = conduct.seen.take(top)
    source, peer, service, anyone = seen["src"]["device"], seen["dest"]["device"], seen["service"], np.uint64(ANY)
    is_start = conduct.is_probe[top]
    scan, sweep = behaviour_keys(source, peer, anyone) * is_start, behaviour_keys(source, anyone, service) * is_start
    return np.column_stack([behaviour_keys(source, peer, service), scan, sweep]) * ~is_claim[:, None]
