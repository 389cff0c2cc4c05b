"""Keeps the live model and profile current: refits on schedule, and picks up what others put in the state folder.

Slow work runs on one background thread while the old pair goes on scoring, so no packet waits for it.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from edge_agent.errors import UserError
from edge_agent.inference.backends import load_detector
from edge_agent.inference.bundle import MANIFEST
from edge_agent.inference.scorer import Detector
from edge_agent.site.archive import DamagedError
from edge_agent.site.calibrate import for_graph, learn
from edge_agent.site.folder import StateFolder, stamp
from edge_agent.site.profile import Profile
from edge_agent.site.sample import Sample

log = logging.getLogger(__name__)

Report = Callable[[str, str], None]  # a health event's kind and message


class Pair(NamedTuple):
    detector: Detector
    profile: Profile | None
    is_saved: bool = True


class Keeper:
    def __init__(self, state: StateFolder, model: Path | None, backend: str, windows: int, report: Report) -> None:
        self._state, self._model, self._backend, self._windows, self._report = state, model, backend, windows, report
        self._worker = ThreadPoolExecutor(1, "refit")
        self._job: Future[Pair] | None = None
        self._stamps = self._read_stamps()
        self.detector = load_detector(state.model_folder(model), backend)
        _, self.profile, self._is_saved = self._matched(self.detector, self._first_profile())

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def _read_stamps(self) -> tuple[object, object]:
        return stamp(self._state.profile), stamp(self._state.model_folder(self._model) / MANIFEST)

    def _first_profile(self) -> Profile | None:
        for path in (self._state.profile, self._state.previous_profile):
            try:
                return Profile.load(path) if path.exists() else None
            except DamagedError:
                path.replace(path.with_suffix(".damaged"))
                outcome = "using the previous one" if self._state.previous_profile.exists() else "learning anew"
                self._report("profile_damaged", f"The profile {path} is damaged; set it aside and {outcome}.")
        return None

    def _matched(self, detector: Detector, profile: Profile | None) -> Pair:
        if profile is None:
            return Pair(detector, None)
        matched = for_graph(detector, profile, self._windows)
        matched.baseline  # noqa: B018 - built here, off the scoring thread
        return Pair(detector, matched, matched is profile and self._state.profile.exists())

    def learn(self, more: Sample) -> None:
        def job() -> Pair:
            return self._matched(self.detector, learn(self.detector, self.profile, more, self._windows))._replace(
                is_saved=False
            )

        self._job = self._worker.submit(job)

    def poll(self, wait: bool = False) -> bool:
        """True if the detector or the profile has changed."""
        changed = False
        if self._job and (wait or self._job.done()):
            job, self._job = self._job, None
            try:
                self.detector, self.profile, self._is_saved = job.result()
                changed = True
            except UserError as error:
                self._report("update_refused", f"Carrying on unchanged: {error}.")
        if not self._job and not wait and (stamps := self._read_stamps()) != self._stamps:
            self._job = self._worker.submit(self._reload, stamps[0] != self._stamps[0], stamps[1] != self._stamps[1])
            self._stamps = stamps
        return changed

    def _reload(self, has_new_profile: bool, has_new_model: bool) -> Pair:
        detector = (
            load_detector(self._state.model_folder(self._model), self._backend) if has_new_model else self.detector
        )
        profile = (has_new_profile and self._state.load_profile()) or self.profile
        pair = self._matched(detector, profile)
        log.info("Picked up a new %s.", "model" if has_new_model else "profile")
        return pair

    def save(self) -> None:
        """Writes the profile if the disk lacks it, unless the operator has just put another there."""
        if (
            self.profile
            and not self._is_saved
            and not self._job
            and stamp(self._state.profile) in (self._stamps[0], None)
        ):
            self._state.save_profile(self.profile)
            self._stamps, self._is_saved = (stamp(self._state.profile), self._stamps[1]), True

    def close(self) -> None:
        self._worker.shutdown()
