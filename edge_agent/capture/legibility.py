"""Notices when most of what a live link carries can't be decoded."""

from collections import Counter

from edge_agent.capture.decode import Decoder
from edge_agent.capture.unread import Cause, in_words

LEAST_SECONDS, LEAST_FRAMES = 3.0, 20  # that one verdict rests on
REPEAT_SECONDS = 86_400.0


class Legibility:
    def __init__(self, decoder: Decoder, now: float) -> None:
        self.read_at = now  # when a frame was last read to its end
        self._decoder, self._read = decoder, 0
        self._judged_at, self._judged_read = now, 0
        self._judged: Counter[Cause] = Counter()
        self._told_at: dict[Cause, float] = {}

    def check(self, now: float) -> str:
        """What most of the latest frames were, if they couldn't be read and that is news."""
        causes = self._decoder.causes
        if (total_read := self._decoder.frames - causes.total()) > self._read:
            self._read, self.read_at = total_read, now
        unread = Counter({cause: count for cause, count in (causes - self._judged).items() if not cause.is_upkeep})
        read = self._read - self._judged_read
        if now - self._judged_at < LEAST_SECONDS or read + unread.total() < LEAST_FRAMES:
            return ""
        self._judged_at, self._judged_read, self._judged = now, self._read, causes
        if unread.total() <= read:
            return ""
        commonest = unread.most_common(1)[0][0]
        if commonest in self._told_at and now - self._told_at[commonest] < REPEAT_SECONDS:
            return ""
        self._told_at[commonest] = now
        words = ", ".join(f"{count} {cause}" for cause, count in in_words(unread.items()).items())
        return f"of the last {read + unread.total()}, {words}"
