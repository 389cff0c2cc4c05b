"""Habits that keep time, and how far each has lately been off its beat. Messages that come together are one beat."""

import numpy as np

from edge_agent.compiled import inlined

RHYTHM_FIELDS = [
    ("beat_at", "f8"),
    ("stray_at", "f8"),  # of the message before the latest stray one
    ("period", "f4"),
    ("jitter", "f4"),
    ("longest_gap", "f4"),
    ("beats", "u2"),
    ("in_beat", "u2"),  # messages in the latest beat
    ("most_in_beat", "u2"),
]
ON_BEAT, EXTRA, MISSING = range(3)

_TOGETHER_SECONDS = 1.5
_FEWEST_BEATS = 12
_MOST_JITTER = 0.06  # of the period
_FADE = 0.97  # of `level`, at each beat
_NEW_RHYTHM = 20.0  # at this level the old one is given up


@inlined
def keeps_time(habit: np.void) -> bool:
    return habit["beats"] >= _FEWEST_BEATS and habit["jitter"] <= _MOST_JITTER * habit["period"]


@inlined
def follow(habit: np.void, time: float) -> int:
    """Takes one more message. Each stray message or gap adds 1 to the habit's `level`."""
    gap, period = time - habit["beat_at"], habit["period"]
    if abs(time - habit["heard"]) < _TOGETHER_SECONDS:
        habit["in_beat"] = min(habit["in_beat"] + 1, 60_000)
        if not keeps_time(habit):
            habit["most_in_beat"] = max(habit["most_in_beat"], habit["in_beat"])
        is_surplus = keeps_time(habit) and habit["in_beat"] == habit["most_in_beat"] + 1
        habit["level"] += is_surplus
        return EXTRA if is_surplus else ON_BEAT
    habit["in_beat"], habit["most_in_beat"] = 1, max(habit["most_in_beat"], 1)
    if habit["heard"] == 0 or gap < 0:
        habit["beat_at"] = time
        return ON_BEAT
    habit["longest_gap"] = max(habit["longest_gap"], gap)
    tolerance = max(6 * habit["jitter"], 0.1 * period, _TOGETHER_SECONDS)
    if not keeps_time(habit) or abs(gap - period) <= tolerance:
        habit["beats"] = min(habit["beats"] + 1, 60_000)
        weight = 1 / min(habit["beats"], 16)
        habit["jitter"] += weight * ((abs(gap - period) if habit["beats"] > 1 else 0.0) - habit["jitter"])
        habit["period"] += weight * (gap - period)
        habit["beat_at"], habit["level"] = time, habit["level"] * _FADE
        return ON_BEAT
    # After a restart the beat is the same, but from a new starting point.
    if min(abs(time - habit["heard"] - period), abs(time - habit["stray_at"] - period)) <= tolerance:
        habit["beat_at"] = time
        return ON_BEAT
    habit["stray_at"] = habit["heard"]
    # A beat that was skipped, or one too many, says more than one that is merely late.
    beats = max(np.round(gap / period), 1.0)
    is_late = gap > period and abs(gap - beats * period) > tolerance
    habit["level"] = habit["level"] * _FADE ** (beats - 1) + (0.5 if is_late else 1.0)
    if habit["level"] > _NEW_RHYTHM:
        habit["beats"], habit["level"] = 0, 0
    if gap > period or not habit["beats"]:
        habit["beat_at"] = time
    return EXTRA if gap < period else MISSING
