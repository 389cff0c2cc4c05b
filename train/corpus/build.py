"""Training windows, computed by the device's own code."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edge_agent.errors import UserError
from edge_agent.features.activity import Activity
from edge_agent.features.catalog import COLUMNS, DEVIATIONS
from edge_agent.features.windows import Windower
from edge_agent.flows.record import ARP, joined
from edge_agent.habits.baseline import Baseline
from edge_agent.inventory.devices import Inventory
from edge_agent.site.site import MIN_FLOWS
from train.config import Config
from train.corpus.intrusions import Intruder
from train.corpus.life import Site
from train.corpus.stock import Dice, Stock
from train.inputs import read_inputs

MOST_BYTES = 32 << 30  # of windows
_BLOCKS = 5
_BLOCK_FLOWS = 100_000
# The windows that are kept of a site. Few, so that floods, chatty devices and large sites don't dominate, and because
# another site teaches more than another window does.
_PER_ATTACK, _PER_CHANGE, _UNCHANGED = 7, 4, 2
_CHANGES = 40
_SAMPLED_STEPS = 400_000


@dataclass(frozen=True)
class Corpus:
    values: np.ndarray  # (windows, steps, COLUMNS), not yet standardised
    injected: np.ndarray  # (windows, steps): true for generated intrusions
    weights: np.ndarray  # (windows, steps): 0 before a device's first flow

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: np.ndarray | slice) -> Corpus:
        return Corpus(self.values[chosen], self.injected[chosen], self.weights[chosen])

    @classmethod
    def of(cls, parts: Iterable[Corpus]) -> Corpus:
        """Grows in place, as a list of the parts beside the whole would double the memory."""
        values, injected, weights, steps = bytearray(), bytearray(), bytearray(), 0
        for part in parts:
            values += part.values.tobytes()
            injected += part.injected.tobytes()
            weights += part.weights.tobytes()
            steps = part.values.shape[1]
        return cls(
            np.frombuffer(values, np.float16).reshape(-1, steps, len(COLUMNS)),
            np.frombuffer(injected, bool).reshape(-1, steps),
            np.frombuffer(weights, np.float16).reshape(-1, steps),
        )

    def normal_sample(self) -> np.ndarray:
        """The rows of some of the windows that hold no intrusion."""
        some = self[:: 1 + self.weights.size // _SAMPLED_STEPS]
        return some.values[(some.weights > 0) & ~some.injected.any(axis=1, keepdims=True)]


def read_windows(paths: Iterable[Path], config: Config) -> tuple[Corpus, Corpus]:
    """Captures, logs or tables to training and validation windows."""
    return build_windows(list(read_inputs(paths, config.columns).values()), config)


def build_windows(recordings: list[np.ndarray], config: Config) -> tuple[Corpus, Corpus]:
    """Training and validation windows."""
    if (count := sum(len(flows) for flows in recordings if len(flows) > 1)) < MIN_FLOWS:
        raise UserError(f"training needs at least {MIN_FLOWS} normal flows and got {count}; give it more traffic")
    if config.imagined_sites:
        sites = _imagined(Stock(recordings), config)
        return Corpus.of(islice(sites, config.imagined_sites)), Corpus.of(sites)
    if count // config.stride * config.steps * len(COLUMNS) * 2 > MOST_BYTES:
        raise UserError(f"the windows would take over {MOST_BYTES >> 30} GB; raise stride, or give less traffic")
    training, validation = zip(*(_as_given(f, config) for f in recordings if len(f) > 1), strict=True)
    return Corpus.of(training), Corpus.of(validation)


def _imagined(stock: Stock, config: Config) -> Iterator[Corpus]:
    wanted = config.imagined_sites + math.ceil(config.imagined_sites * config.validation_share)
    made = 0
    with tqdm(desc="imagining sites", total=wanted, disable=None, leave=False) as bar:
        for number in range(20 * wanted):  # a site with too little traffic is drawn again
            site = imagined_site(stock, [config.seed, number], config.steps)
            is_first = made in (0, config.imagined_sites)  # of training or validation, which both need a normal window
            if site and not (is_first and site.injected.any(axis=1).all()):
                yield site
                bar.update()
                made += 1
            if made == wanted:
                return
    raise UserError("no sites can be imagined from so little traffic; give more, or set imagined_sites = 0")


def _as_given(flows: np.ndarray, config: Config) -> tuple[Corpus, Corpus]:
    """The recording's last flows validate."""
    rows, devices = held_out_rows(Activity().observe(flows))
    streams = np.zeros_like(devices) if config.is_published else devices
    split = len(rows) - math.ceil(len(rows) * config.validation_share)
    return strided(rows[:split], streams[:split], config), strided(rows[split:], streams[split:], config)


def held_out_rows(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each flow's features against a baseline of the traffic around its block of time, and its stream."""
    rows = np.empty((len(seen), len(COLUMNS)), np.float16)
    edges = np.linspace(0, len(seen), max(_BLOCKS, len(seen) // _BLOCK_FLOWS) + 1).astype(int)
    reach = _BLOCK_FLOWS // 2
    for start, end in pairwise(np.unique(edges)):
        baseline = Baseline.of(joined([seen[max(start - reach, 0) : start], seen[end : end + reach]]))
        rows[start:end] = baseline.features(seen[start:end]).values
    return rows, seen["src"]["device"] + seen["service"]


def strided(rows: np.ndarray, streams: np.ndarray, config: Config) -> Corpus:
    """Windows within each stream, counted back from its last flow, so that only its first window is padded."""
    order = np.argsort(streams, kind="stable")
    _, firsts, sizes = np.unique(streams[order], return_index=True, return_counts=True)
    first, index = np.repeat(firsts, sizes), np.arange(len(rows))
    from_last = first + np.repeat(sizes, sizes) - 1 - index
    is_needed = (from_last == 0) | (index + config.stride - first >= config.steps)
    ends = np.flatnonzero((from_last % config.stride == 0) & is_needed)
    members = ends[:, None] - np.arange(config.steps)[::-1]
    is_real = members >= first[ends, None]
    return Corpus(rows[order[members * is_real]], np.zeros_like(is_real), is_real.astype(np.float16))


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
    room = 1 << len(np.union1d(site.flows["src_lo"], site.flows["dest_lo"])).bit_length()
    counters = max(1 << 13, 4 * room)
    activity = Activity(counters, Inventory(max(1 << 8, room)))
    baseline = Baseline.of(activity.observe(flows[:split]))
    seen = (Activity(counters, activity.inventory) if dice.chance(0.3) else activity).observe(flows[split:])
    features, origin = baseline.features(seen), origin[split:]
    rows = np.column_stack([features.values, origin > 0, np.ones(len(seen))]).astype(np.float32)
    windows = Windower(steps, rows.shape[1]).cut(rows, features.streams, seen["flow"]["emitted"])

    deviates = features.values[:, : len(DEVIATIONS)].sum(axis=1) > 0.3
    change = np.unique(seen["src"]["device"] + seen["service"], return_inverse=True)[1] + len(parts)
    groups = np.where(origin > 0, origin, np.where(deviates, change, 0))
    chosen, present = [], np.unique(groups)
    changes = present[present >= len(parts)]
    for group in np.setdiff1d(present, dice.rng.permutation(changes)[_CHANGES:]):
        members = np.flatnonzero(groups == group)
        most = _UNCHANGED if group == 0 else _PER_ATTACK if group < len(parts) else _PER_CHANGE
        early = 1 / np.sqrt(np.arange(len(members)) + 1)  # how a thing starts matters most
        chosen.append(dice.rng.choice(members, min(most, len(members)), replace=False, p=early / early.sum()))
    kept = windows.rows[windows.members[np.unique(windows.window_of[np.concatenate(chosen)])]]
    return Corpus(kept[..., : len(COLUMNS)].astype(np.float16), kept[..., -2] > 0, kept[..., -1].astype(np.float16))
