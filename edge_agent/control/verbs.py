"""All that an operator can ask of a gateway, at its own terminal or over MQTT. There is no other verb."""

from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec import Meta

from edge_agent.errors import UserError

LONGEST_MUTE = 366 * 86400.0

Text = Annotated[str, Meta(min_length=1, max_length=200)]
Time = Annotated[float, Meta(ge=0, le=2**33)]  # epoch seconds


class Verb(msgspec.Struct, tag_field="verb", tag=str.lower, forbid_unknown_fields=True, frozen=True):
    is_query: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return type(self).__name__.lower()


class Change(Verb, frozen=True):
    is_query: ClassVar[bool] = False


class Status(Verb, frozen=True):
    pass


class Incidents(Verb, frozen=True):
    incident: Text | None = None  # an id or its start; without one, all that are kept


class Devices(Verb, frozen=True):
    pass


class Habits(Verb, frozen=True):
    device: Text  # an id, an address, a MAC address or a name


class Links(Verb, frozen=True):
    pass


class History(Verb, frozen=True):
    device: Text
    around: Time | None = None  # without it, the time up to now
    seconds: Annotated[float, Meta(ge=60, le=86400)] = 1800.0


class Evidence(Verb, frozen=True):
    incident: Text


class Mutes(Verb, frozen=True):
    pass


class Audit(Verb, frozen=True):
    pass


class Accept(Change, frozen=True):
    incident: Text


class Mute(Change, frozen=True):
    rule: Text
    seconds: Annotated[float, Meta(ge=1, le=LONGEST_MUTE)]
    reason: Text
    start: Time | None = None  # without it, now


class Unmute(Change, frozen=True):
    mute: Text  # its number, or its rule


class Relearn(Change, frozen=True):
    pass


class Rollout(Change, frozen=True):
    files: dict[str, bytes]  # a bundle's, by name
    model_name: Text
    force: bool = False  # without the trial


class Restore(Change, frozen=True):
    what: Literal["profile", "model"]


AnyVerb = (
    Status | Incidents | Devices | Habits | Links | History | Evidence | Mutes | Audit
    | Accept | Mute | Unmute | Relearn | Rollout | Restore
)  # fmt: skip


def checked(verb: AnyVerb) -> AnyVerb:
    """A struct's limits hold only when it is decoded."""
    try:
        return msgspec.json.decode(msgspec.json.encode(verb), type=type(verb))
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise UserError(f"{verb.name}: {str(error).replace('`', '').replace('$.', '')}") from None
