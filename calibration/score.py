"""From reconstruction error to a flow's score, and from scores to the evidence for an incident."""

import numpy as np

from calibration.heads import Outputs

SUSPECT = 0.5  # a flow that scores higher counts toward an incident
EVIDENCE_POWER = 4  # evidence is this norm of the scores: it takes 16 like flows to double it
EVIDENCE_SECONDS = 3600.0  # and it fades over this time
AMOUNT_NOISE = 0.5  # the standard deviation of an adapted amount around the decoder's value
LOGIT_GAIN = 3.0  # from the decoder's value for a flag to its log-odds
_MOST_LOG_ODDS = 80.0  # more would overflow


def surprises(outputs: Outputs, is_amount: np.ndarray) -> np.ndarray:
    """(B, T): each step's negative log-likelihood under the network, up to a constant, at its mean latent."""
    assert outputs.adapted is not None
    misfit, latents = outputs.adapted - outputs.reconstruction, outputs.latents
    amounts = np.square(misfit, out=misfit) @ (is_amount / np.float32(2 * AMOUNT_NOISE**2))
    odds = (outputs.adapted > 0) * np.float32(-2 * LOGIT_GAIN) + np.float32(LOGIT_GAIN)  # against each flag as it is
    odds *= outputs.reconstruction
    np.exp(np.minimum(odds, _MOST_LOG_ODDS, out=odds), out=odds)
    flags = np.log(odds + 1, out=odds) @ (~is_amount).astype(np.float32)
    return amounts + flags + np.einsum("btl,btl->bt", latents, latents) / 2


def flow_scores(deviations: np.ndarray, reconstruction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of each deviation that the network didn't rebuild, as normal life doesn't explain it, and the score.

    The score is that part's length times the square of its share of the whole. The share keeps a big but ordinary
    change, such as a new cloud server, below a small one that nothing explains.
    """
    error = np.clip(deviations - reconstruction, 0, deviations)
    error_energy = np.einsum("...f,...f->...", error, error)
    share = error_energy / (np.einsum("...f,...f->...", deviations, deviations) + 1e-3)
    return error, np.sqrt(error_energy) * share


def window_errors(features: np.ndarray, reconstruction: np.ndarray) -> np.ndarray:
    """The published score: each window's mean squared error."""
    return np.square(features - reconstruction).mean(axis=(1, 2))
