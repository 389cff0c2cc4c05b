"""Ordinary life that the network can't tell from a single device's window, as it takes the whole site to see."""

import numpy as np

from edge_agent.detectors.conduct import Conduct
from edge_agent.features.keys import KeySet
from edge_agent.features.services import hashed, is_private
from edge_agent.flows.record import UDP
from edge_agent.incidents import kinds

_LIKE_DEVICES = 3
_AMPLE = 20.0
APPLIANCE_SERVERS = 8  # web servers a day; a device that turns to more has a person at it
_MOST_FOR_BROWSING = 12.0
_SLIGHT = 4.0
_PLAIN_BYTES = 130
_FEW_FLOWS = 200
_LOOK_UPS_A_FLOW = 8


def leeway_for(conduct: Conduct, numbers: np.ndarray, vacancies: KeySet, is_settled: bool) -> np.ndarray:
    """What to divide each flow's score by. Scans, floods and guessing get none, nor does anything from outside."""
    is_first = np.isin(numbers, (kinds.NEW_CONTACT.number, kinds.NEW_DEVICE.number))
    is_eligible = (is_first | (numbers == kinds.UNUSUAL_VOLUME.number)) & ~conduct.seen["src"]["is_outside"]
    causes = (_joining(conduct, vacancies, is_settled) * is_first, _browsing(conduct), _housekeeping(conduct))
    # A lone packet that is neither from the site nor to it was damaged on the way, as happens on the air.
    is_stray = conduct.seen["src"]["is_outside"] & (conduct.seen["dest"]["is_outside"] | conduct.seen["to_group"])
    is_stray &= (conduct.seen["flow"]["src_packets"] <= 1) & (is_first | (numbers == kinds.INTERNET_PROBES.number))
    return np.maximum(np.maximum.reduce(causes) * is_eligible, np.where(is_stray, _AMPLE, 1.0))


def _joining(conduct: Conduct, vacancies: KeySet, is_settled: bool) -> np.ndarray:
    """A device that only does what its like do has been switched on late, or has taken the place of one that died."""
    seen, is_new = conduct.seen, conduct.has("new_device")
    if is_settled:
        is_vacant = vacancies.find(hashed(seen["dest"]["device"], seen["service"])) >= 0
        return _AMPLE * (is_new & is_vacant & ~conduct.has("control"))
    is_like_others = conduct.scored.features.others[conduct.rows] >= _LIKE_DEVICES
    return np.maximum(_AMPLE * is_like_others, _SLIGHT * (is_new & seen["dest"]["is_outside"]))


def _browsing(conduct: Conduct) -> np.ndarray:
    """Where a person sits, new servers and any amount of fetching are ordinary. Sending data away still isn't."""
    seen, flows = conduct.seen, conduct.seen["flow"]
    servers = np.maximum(seen["web_servers"], conduct.scored.features.web_servers[conduct.rows])
    leeway = np.minimum(servers / APPLIANCE_SERVERS, _MOST_FOR_BROWSING)
    is_upload = conduct.reaches("byte_trend", 1e6) & (flows["src_bytes"] > 4 * flows["dest_bytes"])
    is_look_up = _is_plain_upkeep(conduct) & (flows["proto"] == UDP)
    is_look_up &= seen["failed"] | (conduct.amount("flow_trend") < _FEW_FLOWS + _LOOK_UPS_A_FLOW * seen["web_flows"])
    is_public = seen["dest"]["is_outside"] | (conduct.has("web") & ~is_private(flows["dest_hi"], flows["dest_lo"]))
    is_outward = is_public & ~conduct.has("upkeep") & ~is_upload
    return np.where(is_look_up | (is_outward & conduct.has("web")), leeway, np.sqrt(leeway) * is_outward)


def _housekeeping(conduct: Conduct) -> np.ndarray:
    """Names, time and leases come in bursts whenever anything starts, and a few packets of usual size harm nobody."""
    is_small = (conduct.amount("flow_trend") < _FEW_FLOWS) & (conduct.amount("packets_sent") < _FEW_FLOWS / 10)
    return _SLIGHT * (_is_plain_upkeep(conduct) & is_small)


def _is_plain_upkeep(conduct: Conduct) -> np.ndarray:
    """Packets that are too small to be carrying anything else."""
    return conduct.has("upkeep") & (~conduct.has("odd_size_sent") | (conduct.amount("size_sent") < _PLAIN_BYTES))
