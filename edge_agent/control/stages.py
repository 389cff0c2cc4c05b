"""Rolling a model out to a fleet: to a few sensors first, and to the rest only if those take it well."""

import logging
import time
from collections.abc import Sequence

from edge_agent.control import verbs
from edge_agent.control.client import Client
from edge_agent.control.messages import Answer
from edge_agent.errors import UserError

log = logging.getLogger(__name__)


def roll_out_in_stages(
    client: Client, sensors: Sequence[str], verb: verbs.Rollout, first: int, soak: float, wait: float, valid: float
) -> list[Answer]:
    names = client.find(sensors)
    if not 0 < first < len(names):
        return client.ask(names, verb, wait=wait, valid=valid)
    before = {each.sensor: each for each in client.ask(names, verbs.Status()) if _fact(each, "state") == "watching"}
    pioneers = [*before][:first]
    if not pioneers:
        raise UserError("none of these sensors is watching, so none can go first; --first 0 sends it to all at once")
    log.info("Trying %s on %s first.", verb.model_name, ", ".join(pioneers))
    answers = client.ask(pioneers, verb, wait=wait, valid=wait)  # it mustn't run once nobody is looking
    if all(answer.is_done for answer in answers):
        log.info("Letting it run there for %g s.", soak)
        time.sleep(soak)
        after = client.ask(pioneers, verbs.Status())
        troubles = [_trouble(before[status.sensor], status, verb.model_name) for status in after]
        answers = [
            Answer(answer.sensor, "failed", error=f"took it, but {trouble}; `restore model` goes back")
            if trouble
            else answer
            for answer, trouble in zip(answers, troubles, strict=True)
        ]
    rest = [name for name in names if name not in pioneers]
    if all(answer.is_done for answer in answers):
        return answers + client.ask(rest, verb, wait=wait, valid=valid)
    return answers + [Answer(name, "unanswered", error="not sent, as the first stage failed") for name in rest]


def _fact(status: Answer, name: str) -> object:
    return status.result.get(name) if status.is_done and isinstance(status.result, dict) else None


def _trouble(before: Answer, after: Answer, model: str) -> str:
    if _fact(after, "state") != "watching" or _fact(after, "model_name") != model:
        return f"isn't watching with it ({after.error or _fact(after, 'state')})"
    earlier, later = (_fact(status, "open_incidents") for status in (before, after))
    return (
        "has opened incidents since" if isinstance(earlier, int) and isinstance(later, int) and later > earlier else ""
    )
