"""Checks that two runtimes compute the same network."""

import logging

import numpy as np

from calibration.heads import Heads, Model, Outputs
from edge_agent.errors import UserError
from edge_agent.inference.bundle import Bundle

log = logging.getLogger(__name__)

BATCH_SIZES = (1, 7, 300)
TOLERANCE = 1e-3  # of an output's largest value


def check_parity(model: Model, reference: Model, bundle: Bundle, names: tuple[str, str]) -> None:
    """With the trained heads and with random ones, since identity heads would hide a fault in their wiring."""
    random, layout, worst = np.random.default_rng(0), bundle.layout, 0.0
    other = Heads(*(part + random.normal(0, 0.1, part.shape).astype(np.float32) for part in bundle.heads))
    for size in BATCH_SIZES:
        inputs = {name: random.standard_normal((size, *shape), np.float32) for name, shape in layout.shapes.items()}
        for heads in (bundle.heads, other):
            outputs = model(inputs, heads), reference(inputs, heads)
            for output, found, expected in zip(Outputs._fields, *outputs, strict=True):
                if expected is None:
                    continue
                gap = float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1))
                if not gap <= TOLERANCE:
                    raise UserError(
                        f"{names[0]} and {names[1]} differ by {gap:.2g} in {output} at batch size {size}, "
                        f"so nothing was written; try another version of {names[0]}"
                    )
                worst = max(worst, gap)
    log.info("%s matches %s within %.1g", *names, worst)
