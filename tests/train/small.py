"""Generated traffic, and models that train on it in a moment."""

from functools import cache

import numpy as np

from edge_agent.flows.record import IPV4_PREFIX, TCP, address_text
from train.config import Config
from train.corpus.stock import at_times, between, plain
from train.fit import fit

TINY = Config().changed(
    {
        "device": "cpu",
        "imagined_sites": 3,
        "hidden": 12,
        "latent": 6,
        "fit": {"epochs": 2, "batch": 64},
        "adapt": {"epochs": 2, "updates": 3, "batch": 32, "imagined_sites": 1, "learning_rate": 0.01},
    }
)
PUBLISHED = TINY.changed(
    {"scoring": "published", "imagined_sites": 0, "features": ["bytes_sent", "bytes_received", "duration", "tcp"]}
)


def polling(seed=0, count=600, size=100):
    """Four devices that poll one server."""
    random, network = np.random.default_rng(seed), IPV4_PREFIX | 0x0A000000
    flows = plain(count, TCP, size, 0x1B)
    flows["src_port"], flows["dest_port"] = random.integers(40000, 60000, count), 502
    for side in ("src", "dest"):
        flows[f"{side}_packets"] = random.integers(4, 9, count)
        flows[f"{side}_bytes"] = flows[f"{side}_packets"] * size * random.uniform(0.6, 1.4, count)
    flows["start"] = -random.uniform(0, 1, count)
    return between(at_times(flows, 1.7e9 + 5 * np.arange(count)), network + random.integers(10, 14, count), network + 2)


def write_table(path, flows, attacks=0):
    """The last `attacks` rows are labelled as such."""
    numbers = [
        "start",
        "end",
        "proto",
        "src_port",
        "dest_port",
        "src_packets",
        "dest_packets",
        "src_bytes",
        "dest_bytes",
    ]
    lines = [",".join([*numbers, "src_ip", "dest_ip", "label"])]
    for row, flow in enumerate(flows):
        ends = [address_text(0, flow[name]) for name in ("src_lo", "dest_lo")]
        label = "normal" if row < len(flows) - attacks else "scan"
        lines.append(",".join([*(str(flow[name]) for name in numbers), *ends, label]))
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


@cache
def trained(config=TINY):
    return fit([polling()], config)


def weights_of(checkpoint):
    return np.concatenate([part.numpy().ravel() for part in checkpoint.network.state_dict().values()])
