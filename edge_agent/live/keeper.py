"""Keeps the live model and profile current: refits on schedule, and picks up what others put in the state folder.

Slow work runs on one background thread while the old pair goes on scoring, so no packet waits for it.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edge_agent.errors import UserError
from edge_agent.files import PACKAGED_MODEL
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
    loaded: Profile | None = None  # the operator's, which `profile` comes from


class Keeper:
    def __init__(self, state: StateFolder, model: Path | None, backend: str, windows: int, report: Report) -> None:
        self._state, self._model, self._backend, self._windows, self._report = state, model, backend, windows, report
        self._worker = ThreadPoolExecutor(1, "refit")
        self._job: Future[Pair] | None = None
        self._stored: Profile | None = None  # what the disk holds
        self._in_refit, self._in_profile = Sample(), Sample()  # flows that no stored profile has yet
        self._given_back = Sample()
        self._profile_stamp, self._model_stamp = stamp(state.profile), self._read_model_stamp()
        self.detector, self.profile, _ = self._matched(self._first_detector(), self._first_profile())

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    @property
    def is_saved(self) -> bool:
        return self.profile is self._stored

    def _read_model_stamp(self) -> object:
        return stamp(self._state.model_folder(self._model) / MANIFEST)

    def _first_detector(self) -> Detector:
        folder = self._state.model_folder(self._model)
        try:
            return load_detector(folder, self._backend)
        except UserError as error:
            if folder != self._state.model:
                raise
            detector = load_detector(PACKAGED_MODEL, self._backend)
            self._report("update_refused", f"Using the packaged model, because {error}.")
            return detector

    def _first_profile(self) -> Profile | None:
        try:
            self._stored = self._state.load_profile()
            return self._stored
        except DamagedError:
            backup = None
            with suppress(UserError):
                backup = Profile.load(self._state.backup_profile)
            self._set_aside("using the one before it" if backup else "learning anew")
            return backup

    def _set_aside(self, outcome: str) -> None:
        path = self._state.profile
        with suppress(OSError), self._state.editing(wait=False):
            if stamp(path) == self._profile_stamp:
                path.replace(path.with_suffix(".damaged"))
                self._profile_stamp = None
        self._stored = None
        self._report("profile_damaged", f"The profile {path} is damaged; setting it aside and {outcome}.")

    def _matched(self, detector: Detector, profile: Profile | None) -> Pair:
        if profile:
            profile = for_graph(detector, profile, self._windows)
            profile.baseline  # noqa: B018 - built here, off the scoring thread
        return Pair(detector, profile)

    def learn(self, more: Sample) -> None:
        self._in_refit = more
        self._job = self._worker.submit(
            lambda: self._matched(self.detector, learn(self.detector, self.profile, more, self._windows))
        )

    def unlearned(self) -> Sample:
        """Flows whose refit failed, or lost out to the operator's profile. They belong in the next one."""
        flows, self._given_back = self._given_back, Sample()
        return flows

    def poll(self, wait: bool = False) -> bool:
        """True if the detector or the profile has changed."""
        before = self.detector, self.profile
        if self._job and (wait or self._job.done()):
            self._finish(self._job)
        if not self._job and not wait:
            if (new := stamp(self._state.profile)) != self._profile_stamp:
                self._profile_stamp, self._job = new, self._worker.submit(self._load_profile)
            elif (new_model := self._read_model_stamp()) != self._model_stamp:
                self._model_stamp, self._job = new_model, self._worker.submit(self._load_model)
        return self.detector is not before[0] or self.profile is not before[1]

    def _finish(self, job: Future[Pair]) -> None:
        flows, self._in_refit, self._job = self._in_refit, Sample(), None
        try:
            self.detector, self.profile, loaded = job.result()
            self._in_profile.add(*flows.arrays())
            if loaded:
                self._stored = loaded
                self._give_back()
        except DamagedError:
            self._set_aside("carrying on with the one in memory")
        except Exception as error:  # whatever went wrong, the old pair still works
            self._given_back.add(*flows.arrays())
            cause = error if isinstance(error, UserError) else repr(error)
            self._report("update_refused", f"Carrying on unchanged: {cause}.")

    def _give_back(self) -> None:
        self._given_back.add(*self._in_profile.arrays())
        self._in_profile = Sample()

    def _load_profile(self) -> Pair:
        if (loaded := self._state.load_profile()) is None:
            self._stored = None  # deleted, so it will be written again
            return Pair(self.detector, self.profile)
        pair = self._matched(self.detector, loaded)._replace(loaded=loaded)
        log.info("Picked up a new profile.")
        return pair

    def _load_model(self) -> Pair:
        pair = self._matched(load_detector(self._state.model_folder(self._model), self._backend), self.profile)
        log.info("Picked up a new model.")
        return pair

    def save(self) -> None:
        """Writes the profile if the disk lacks it, unless the operator is putting another there."""
        if self.profile and not self.is_saved and not self._job:
            with suppress(BlockingIOError), self._state.editing(wait=False):
                if stamp(self._state.profile) == self._profile_stamp:
                    self._state.save_profile(self.profile, is_undoable=False)
                    self._profile_stamp, self._stored = stamp(self._state.profile), self.profile
                    self._in_profile = Sample()

    def close(self) -> None:
        """Waits for the job in hand, and gives back the flows that can't be saved as part of a profile."""
        self.poll(wait=True)
        self._worker.shutdown()
        try:
            self.save()
        finally:
            self._give_back()
