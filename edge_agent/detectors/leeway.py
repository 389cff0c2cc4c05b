"""Ordinary life that the model can't tell from a single device's window, as it takes the whole site to see."""

from collections.abc import Callable

import numpy as np

from edge_agent.detectors.conduct import Conduct
from edge_agent.features.keys import KeySet
from edge_agent.features.services import hashed, is_plain_port, is_private
from edge_agent.flows.record import UDP
from edge_agent.habits.baseline import Baseline
from edge_agent.incidents import kinds

APPLIANCE_SERVERS = 8  # web servers a day; a device that turns to more has a person at it
_LIKE_DEVICES = 3
_EVERYONE = 16  # a service with this many clients is open to all
_SLIGHT, _MOST_FOR_BROWSING, _AMPLE = 4.0, 12.0, 20.0
_PLAIN_BYTES, _LEASE_BYTES = 130, 600  # over IPv4
_IPV6_EXTRA_BYTES = 20
_FEW_FLOWS = 200
_LOOK_UPS_A_FLOW = 8
_CALM_FLOWS = 30  # in half an hour
_MODEST_BYTES = 2e7
_PRINTING_PORTS = (515, 631, 9100)


def leeway_for(
    conduct: Conduct, numbers: np.ndarray, baseline: Baseline, vacancies: Callable[[], KeySet], is_settled: bool
) -> np.ndarray:
    """What to divide each flow's score by. Scans, floods and guessing get none, nor does anything from outside."""
    seen = conduct.seen
    is_first = np.isin(numbers, (kinds.NEW_CONTACT.number, kinds.NEW_DEVICE.number))
    is_eligible = (is_first | (numbers == kinds.UNUSUAL_VOLUME.number)) & ~seen["src"]["is_outside"]
    # A lone packet that is neither from the site nor to it was damaged on the way, as happens on the air.
    is_stray = seen["src"]["is_outside"] & (seen["dest"]["is_outside"] | seen["to_group"])
    is_stray &= (seen["flow"]["src_packets"] <= 1) & (is_first | (numbers == kinds.INTERNET_PROBES.number))
    leeway = np.where(is_stray, _AMPLE, 1.0)
    if is_eligible.any():
        leeway[is_eligible] = _largest(
            conduct.only(is_eligible), is_first[is_eligible], baseline, vacancies, is_settled
        )
    return leeway


def _largest(
    conduct: Conduct, is_first: np.ndarray, baseline: Baseline, vacancies: Callable[[], KeySet], is_settled: bool
) -> np.ndarray:
    servers = np.maximum(conduct.seen["web_servers"], conduct.own(conduct.scored.features.web_servers))
    browsing = np.minimum(servers / APPLIANCE_SERVERS, _MOST_FOR_BROWSING)
    causes = [
        _joining(conduct, vacancies, browsing > 1) * is_first,
        _keeping_pace(conduct, baseline),
        _browsing(conduct, browsing),
        _office_work(conduct) * (browsing > 1),
        _housekeeping(conduct),
        _fetching(conduct),
        _first_day(conduct, is_first) * (not is_settled),
    ]
    return np.max(causes, axis=0, initial=1.0)


def _is_plain_use(conduct: Conduct) -> np.ndarray:
    """Served, at a calm pace, and on neither a shell nor a controller."""
    is_served = ~conduct.seen["failed"] | conduct.has("reply")  # nobody answers an answer
    return ~conduct.has("control") & is_served & (conduct.amount("flow_trend") < _CALM_FLOWS)


def _joining(conduct: Conduct, vacancies: Callable[[], KeySet], is_browsing: np.ndarray) -> np.ndarray:
    """A device does what its like do: all of them, those on the same service, or the one whose place it has taken."""
    seen = conduct.seen
    is_alike = (conduct.others >= _LIKE_DEVICES) & (is_browsing | ~conduct.has("new_service"))
    if (is_vacant := conduct.has("new_device")).any():  # finding them takes a pass over all habits
        is_vacant &= vacancies().has(hashed(seen["dest"]["device"], seen["service"]))
    return _AMPLE * ((is_alike | is_vacant | (conduct.others >= _EVERYONE)) & _is_plain_use(conduct))


def _keeping_pace(conduct: Conduct, baseline: Baseline) -> np.ndarray:
    """A device does for the first time as much as its like have done: a camera's first clip, a sensor's first alarm."""
    is_alike = (conduct.others >= _LIKE_DEVICES) & ~conduct.has("new_channel") & _is_plain_use(conduct)
    return _SLIGHT * (is_alike & baseline.is_usual_on_service(conduct.seen))


def _first_day(conduct: Conduct, is_first: np.ndarray) -> np.ndarray:
    """The office wakes up, sensors are switched on late, and a camera sees its first visitor."""
    seen, is_outbound = conduct.seen, conduct.seen["dest"]["is_outside"]
    is_late = is_first & (conduct.others >= _LIKE_DEVICES)
    is_newcomer = conduct.has("new_device") | seen["src"]["is_latecomer"]
    is_arriving = is_newcomer & (_is_plain_use(conduct) | (is_outbound & is_first))
    is_clip = is_outbound & conduct.has("web") & ~conduct.has("new_service") & _is_plain_use(conduct)
    is_modest = conduct.amount("byte_trend") < _MODEST_BYTES
    return np.maximum(_AMPLE * is_late, _MOST_FOR_BROWSING * ((is_arriving | is_clip) & is_modest))


def _browsing(conduct: Conduct, leeway: np.ndarray) -> np.ndarray:
    """Where a person sits, new servers and any amount of fetching are ordinary. Uploads and hammering one aren't."""
    seen, flows = conduct.seen, conduct.seen["flow"]
    is_upload = conduct.reaches("byte_trend", _MODEST_BYTES / 4) & (flows["src_bytes"] > 4 * flows["dest_bytes"])
    is_look_up = _is_plain_upkeep(conduct) & (flows["proto"] == UDP)
    is_look_up &= seen["failed"] | (conduct.amount("flow_trend") < _FEW_FLOWS + _LOOK_UPS_A_FLOW * seen["web_flows"])
    is_public = seen["dest"]["is_outside"] | (conduct.has("web") & ~is_private(flows["dest_hi"], flows["dest_lo"]))
    is_outward = is_public & ~conduct.has("upkeep") & ~is_upload & (conduct.amount("flow_trend") < _FEW_FLOWS)
    return np.where(is_look_up | (is_outward & conduct.has("web")), leeway, np.sqrt(leeway) * is_outward)


def _office_work(conduct: Conduct) -> np.ndarray:
    """People print anywhere, and save files on the servers that they share. Past a modest size, the leeway shrinks."""
    is_shared = (conduct.others >= _LIKE_DEVICES) | np.isin(conduct.seen["flow"]["dest_port"], _PRINTING_PORTS)
    size = (conduct.amount("byte_trend") + conduct.amount("bytes_received")) / (5 * _MODEST_BYTES)
    return (
        _MOST_FOR_BROWSING
        / np.maximum(size, 1)
        * (is_shared & ~conduct.seen["dest"]["is_outside"] & _is_plain_use(conduct))
    )


def _fetching(conduct: Conduct) -> np.ndarray:
    """Any device fetches updates: from the web, or from a port that a server has just named, as in FTP."""
    seen, flows = conduct.seen, conduct.seen["flow"]
    is_fetch = seen["dest"]["is_outside"] & ~seen["failed"] & (flows["dest_bytes"] > flows["src_bytes"])
    is_download = conduct.has("web") & (flows["dest_bytes"] > 10 * flows["src_bytes"])
    is_aside = (
        is_plain_port(seen["service"]) & (conduct.amount("ports_contacted") > 1.5) & (conduct.amount("visits") < 1.5)
    )
    return _MOST_FOR_BROWSING * (is_fetch & (is_download | is_aside))


def _housekeeping(conduct: Conduct) -> np.ndarray:
    """Names, time and leases come in bursts whenever anything starts, and a few packets of usual size harm nobody."""
    is_small = (conduct.amount("flow_trend") < _FEW_FLOWS) & (conduct.amount("packets_sent") < _FEW_FLOWS / 10)
    return _SLIGHT * (_is_plain_upkeep(conduct) & is_small)


def _is_plain_upkeep(conduct: Conduct) -> np.ndarray:
    """Packets that are too small to be carrying anything else."""
    flows = conduct.seen["flow"]
    can_tunnel = (flows["proto"] != UDP) | (flows["dest_port"] == 53)
    size = conduct.amount("size_sent") - _IPV6_EXTRA_BYTES * (flows["dest_hi"] != 0)
    is_small = size < np.where(can_tunnel, _PLAIN_BYTES, _LEASE_BYTES)
    return conduct.has("upkeep") & (~conduct.has("odd_size_sent") | is_small)
