"""The shapes of sensors' messages and answers. Anyone on the broker can publish, so only what fits is stored."""

import json
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from edge_agent.views.html import epoch

MAX_LISTED = 1000
MAX_DEPTH = 16

Word = Annotated[str, Meta(max_length=256)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Share = Annotated[float, Meta(ge=0, le=1)]
Words = Annotated[list[str], Meta(max_length=MAX_LISTED)]


def checked[T](value: object, shape: type[T]) -> T:
    """Raises ValueError unless `value` fits. Keys that the shape doesn't know are left out."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def parsed(payload: bytes) -> Any:
    """Not by msgspec, which refuses the infinite score that Python's `json` writes."""
    with suppress(RecursionError):
        level = [content := json.loads(payload)]
        for _ in range(MAX_DEPTH):
            nested = (each for each in level if isinstance(each, (dict, list)))
            if not (
                level := [inner for each in nested for inner in (each.values() if isinstance(each, dict) else each)]
            ):
                return content
    raise ValueError(f"it is nested over {MAX_DEPTH} deep")


class Subject(Struct):
    role: Word
    address: Word


class Reason(Struct):
    feature: Word
    observed: float
    expected: float
    text: str = ""


class Acceptance(Struct):
    by: str
    at: Word


class Incident(Struct):
    id: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")]
    sequence: Count
    state: Literal["open", "update", "close"]
    start: Word
    end: Word
    flows: Count
    score: float
    threshold: float
    subject: Subject
    reasons: Annotated[list[Reason], Meta(max_length=MAX_LISTED)]
    kind: Word = ""
    accepted: Acceptance | None = None
    device: Word = ""  # this and the next are only in answers
    behaviours: list[str] = []

    def __post_init__(self) -> None:
        epoch(self.start), epoch(self.end)


class Metadata(Struct):
    mitre_technique_id: Words = []


class Signature(Struct):
    signature: str
    severity: Annotated[int, Meta(ge=1, le=255)]
    signature_id: Count = 0
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Timed(Struct):
    timestamp: Word

    def __post_init__(self) -> None:
        epoch(self.timestamp)


class Alert(Timed):
    src_ip: Word
    dest_ip: Word
    proto: Word
    alert: Signature
    incident: Incident
    src_port: Count | None = None
    dest_port: Count | None = None
    community_id: Word | None = None
    flow: dict[Word, Count | Word] = {}


class Problem(Struct):
    kind: Word
    message: str


class Health(Timed):
    health: Problem


class Device(Struct):
    id: Word
    state: Word = "present"
    address: Word | None = None
    mac: Word | None = None
    name: str | None = None
    vendor: str | None = None
    role: Word | None = None
    addresses: Words = []
    first_seen: Word | None = None
    last_seen: Word | None = None
    flows: Count = 0
    services: Words = []
    offers: Words = []


class DeviceChange(Timed):
    device: Device


class Queue(Struct):
    queued: Count = 0
    dropped: Count = 0
    last_error: str = ""


class Status(Struct):
    state: Word
    progress: Share = 1.0
    version: Word = ""
    interface: Word | None = None
    backend: Word = ""
    model: Word = ""
    model_name: Word | None = None
    commands: Word = ""
    mutes: Count = 0
    devices: Count = 0
    habits: Count | None = None
    open_incidents: Count = 0
    threshold: float | None = None
    updated: Annotated[float, Meta(ge=0, le=1e12)] = 0.0
    counters: Annotated[dict[Word, Count], Meta(max_length=100)] = {}
    mqtt: Queue | None = None


class Habit(Struct):
    direction: Word
    peer: str
    service: Word
    flows: Count
    standing: Word
    peer_id: Word = ""
    operation: str = ""
    idle_seconds: Count = 0
    incident: Word = ""


class Habits(Struct):
    device: Device
    habits: list[Habit]


class Minute(Struct):
    time: Word
    src_ip: Word
    dest_ip: Word
    service: Word
    flows: Count
    bytes: Count
    incident: Word = ""

    def __post_init__(self) -> None:
        epoch(self.time)


class History(Struct):
    rows: list[Minute]
    left_out: Count = 0


class Link(Struct):
    source: Word
    peer: Word
    flows: Count
    services: Words = []
    standing: Word = "normal"


class Mute(Struct):
    number: Count
    operator: str
    rule: str
    start: Word
    end: Word
    reason: str


class Evidence(Struct):
    pcap: bytes


class Allowed(Struct):
    allowed: list[str]
