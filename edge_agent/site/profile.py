"""One site's heads and threshold, and the normal flows that they and the baseline come from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from calibration.heads import Heads
from calibration.score import SUSPECT
from calibration.threshold import threshold_for
from edge_agent.features.activity import OBSERVATION
from edge_agent.features.baseline import Baseline
from edge_agent.flows.record import widened
from edge_agent.site.archive import read_archive, write_archive
from edge_agent.site.sample import NOTE


@dataclass(frozen=True)
class Profile:
    graph_hash: str
    heads: Heads
    normal: np.ndarray  # OBSERVATION
    notes: np.ndarray  # NOTE
    peaks: np.ndarray | None  # the evidence of each normal episode; None under the published scoring
    age: float  # seconds of traffic watched in all
    accepted: tuple[int, ...] = ()  # the latest incidents that the operator called normal
    is_self_taught: bool = False  # began as the agent's own first profile, not from `calibrate`

    @cached_property
    def baseline(self) -> Baseline:
        return Baseline(self.normal)

    def threshold(self, false_alerts_per_day: float) -> float:
        if self.peaks is None:
            return SUSPECT
        return threshold_for(self.peaks, self.baseline.seconds / 86400, false_alerts_per_day)

    def save(self, path: Path) -> None:
        peaks = None if self.peaks is None else self.peaks.tolist()
        header = {"graph_hash": self.graph_hash, "peaks": peaks, "age": self.age, "accepted": self.accepted}
        header["is_self_taught"] = self.is_self_taught
        write_archive(path, header, normal=self.normal, notes=self.notes, **self.heads._asdict())

    @classmethod
    def load(cls, path: Path) -> "Profile":
        with read_archive(path, "run `edge-agent restore profile`, or calibrate again") as (header, arrays):
            return cls(
                header["graph_hash"],
                Heads(*(arrays[name] for name in Heads._fields)),
                widened(arrays["normal"], OBSERVATION),
                arrays["notes"].astype(NOTE, copy=False),
                None if header["peaks"] is None else np.array(header["peaks"], float),
                float(header["age"]),
                tuple(header["accepted"]),
                header["is_self_taught"],
            )
