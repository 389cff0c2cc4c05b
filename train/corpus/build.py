"""Training windows, computed by the device's own code."""

from dataclasses import dataclass

import numpy as np

from edge_agent.features.activity import Activity
from edge_agent.features.baseline import Baseline
from edge_agent.features.catalog import DEVIATIONS, FEATURES
from edge_agent.features.windows import Windower
from edge_agent.flows.record import ARP, joined
from train.corpus.intrusions import Intruder
from train.corpus.life import Site
from train.corpus.stock import Dice, Stock

_PER_ATTACK, _PER_CHANGE, _UNCHANGED = 14, 14, 25  # windows kept, so that floods and chatty devices don't dominate


@dataclass(frozen=True)
class Corpus:
    values: np.ndarray  # (windows, steps, FEATURES)
    injected: np.ndarray  # (windows, steps): true for generated intrusions
    weights: np.ndarray  # (windows, steps): 0 before a device's first flow


def imagined_site(stock: Stock, seed: list[int], steps: int) -> Corpus | None:
    dice = Dice(seed)
    site = Site(stock, dice)
    intruder = Intruder(site, stock, dice)
    parts = [site.flows, *(intruder.strike() for _ in range(dice.count(2, 5)))]
    flows, origin = joined(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    order = np.argsort(flows["end"], kind="stable")
    if dice.chance(0.2):  # as a Zeek log would have it
        order = order[flows["proto"][order] != ARP]
        flows["src_mac"] = flows["dest_mac"] = 0
    flows, origin = flows.take(order), origin[order]
    split = int(np.searchsorted(flows["end"], site.split))
    if not 20 < split < len(flows):
        return None
    activity = Activity(1 << 13)
    baseline = Baseline(activity.observe(flows[:split]))
    seen = (Activity(1 << 13) if dice.chance(0.3) else activity).observe(flows[split:])
    features, origin = baseline.features(seen), origin[split:]
    rows = np.column_stack([features.values, origin > 0, np.ones(len(seen))]).astype(np.float32)
    windows = Windower(steps, rows.shape[1]).cut(rows, features.devices, seen["flow"]["emitted"])

    deviates = features.values[:, : len(DEVIATIONS)].sum(axis=1) > 0.3
    change = np.unique(features.sources + seen["service"], return_inverse=True)[1] + len(parts)
    groups = np.where(origin > 0, origin, np.where(deviates, change, 0))
    chosen = []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        most = _UNCHANGED if group == 0 else _PER_ATTACK if group < len(parts) else _PER_CHANGE
        early = 1 / (np.arange(len(members)) + 10)  # how a thing starts matters most
        chosen.append(dice.rng.choice(members, min(most, len(members)), replace=False, p=early / early.sum()))
    kept = windows.rows[windows.members[np.unique(windows.window_of[np.concatenate(chosen)])]]
    return Corpus(kept[..., : len(FEATURES)].astype(np.float16), kept[..., -2] > 0, kept[..., -1].astype(np.float16))
