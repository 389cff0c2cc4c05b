"""Each incident's alerts and a sample of its flows, on disk: for a restart, `accept` and `report`."""

import logging
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np

from edge_agent.errors import UserError
from edge_agent.events import Event, eve_time
from edge_agent.features.activity import OBSERVATION
from edge_agent.files import private_folder
from edge_agent.flows.record import widened
from edge_agent.incidents.alerts import incident_name
from edge_agent.incidents.tracker import Case
from edge_agent.inference.scorer import Detector
from edge_agent.site.archive import read_archive, write_archive
from edge_agent.site.calibrate import learn
from edge_agent.site.profile import Profile
from edge_agent.site.sample import Sample

log = logging.getLogger(__name__)

MAX_CLOSED = 1000
MAX_FLOWS = 600  # of one incident


@dataclass
class Entry:
    case: Case
    alerts: list[Event] = field(default_factory=list)
    flows: Sample = field(default_factory=lambda: Sample(limit=MAX_FLOWS))
    saved: tuple[int, float] = (0, 0.0)  # the case's flows and last time, as on disk
    saved_at: float = 0.0

    @property
    def current(self) -> Event:
        """The latest alert, with what the incident has grown to since."""
        alert, case = self.alerts[-1], self.case
        grown = {"start": eve_time(case.start), "end": eve_time(case.end), "flows": case.flows, "score": case.peak}
        return alert | {"incident": alert["incident"] | grown}


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def entries(self, state: str = "*") -> list[Entry]:
        """`state` is "open", "closed" or "*"."""
        found = []
        for path in self._paths().values():
            if path.match(f"*.{state}.npz"):
                try:
                    found.append(_read(path))
                except UserError as error:
                    log.warning("Leaving an incident out: %s", error)
        return sorted(found, key=lambda entry: entry.case.start)

    def _paths(self) -> dict[str, Path]:
        """By id. A kill can leave a closed incident's open file behind."""
        return {path.name[:16]: path for state in ("open", "closed") for path in self._folder.glob(f"*.{state}.npz")}

    def find(self, name: str) -> Entry:
        """By id, or by the start of one."""
        paths = [path for known, path in self._paths().items() if name and known.startswith(name.lower())]
        if len(paths) != 1:
            cause = "more than one incident starts with" if paths else f"{self._folder.parent} holds no incident"
            raise UserError(f"{cause} {name!r}; give the incident.id of an alert from this sensor")
        return _read(*paths)

    def save(self, entry: Entry) -> None:
        private_folder(self._folder)
        is_closed = entry.alerts[-1]["incident"]["state"] == "close"
        open_path, closed_path = (
            self._folder / f"{incident_name(entry.case.id)}.{state}.npz" for state in ("open", "closed")
        )
        case = {item.name: getattr(entry.case, item.name) for item in fields(Case) if item.name != "example"}
        header = {"case": case, "alerts": entry.alerts}
        write_archive(
            closed_path if is_closed else open_path, header, example=entry.case.example, flows=entry.flows.arrays()[0]
        )
        if is_closed:
            open_path.unlink(missing_ok=True)
            for old in sorted(self._folder.glob("*.closed.npz"), key=lambda path: path.stat().st_mtime)[:-MAX_CLOSED]:
                old.unlink()


def _read(path: Path) -> Entry:
    with read_archive(path) as (header, arrays):
        case = Case(**header["case"], example=widened(arrays["example"], OBSERVATION))
        flows = Sample(widened(arrays["flows"], OBSERVATION), limit=MAX_FLOWS)
        return Entry(case, header["alerts"], flows, (case.flows, case.last))


def accepting(detector: Detector, profile: Profile, entry: Entry, windows: int) -> Profile:
    """The profile with the incident's flows as part of normal."""
    seen, notes = entry.flows.arrays()
    notes = np.zeros_like(notes)
    notes["trusted"], notes["age"] = True, profile.age
    taught = learn(detector, profile, Sample(seen, notes), windows)
    return replace(taught, accepted=(*profile.accepted[-99:], entry.case.id))
