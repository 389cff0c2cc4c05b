"""A command and its answer, as they cross the broker."""

import base64
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edge_agent.control.keys import OperatorKey
from edge_agent.control.verbs import AnyVerb, Text, Time

MAX_ANSWER_BYTES = 16 << 20
LONGEST_VALIDITY = 7 * 86400
_PURPOSE = b"cda-adn command 1\n"  # so that nothing else that the key has signed can pass for a command
_SIGNATURE_CHARACTERS = 88

CommandId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]


class Command(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    id: CommandId
    sensor: Text
    operator: Text
    issued: Time  # by the operator's clock
    expires: Time
    request: AnyVerb
    challenge: str = ""  # the sensor's own, which shows that the command is fresh whatever the clocks say


class Answer(msgspec.Struct, frozen=True):
    """`queued` and `unanswered` are the client's own findings. `challenged` never reaches the client's caller."""

    sensor: str
    state: Literal["done", "failed", "refused", "challenged", "queued", "unanswered"]
    result: Any = None
    error: str = ""

    @property
    def is_done(self) -> bool:
        return self.state == "done"


class _Identified(msgspec.Struct):
    id: CommandId


def signed(command: Command, key: Ed25519PrivateKey) -> bytes:
    body = msgspec.json.encode(command)
    return base64.b64encode(key.sign(_PURPOSE + body)) + b"\n" + body


def signer_of(payload: bytes, keys: Iterable[OperatorKey]) -> OperatorKey | None:
    for each in keys:
        with suppress(InvalidSignature, ValueError):
            signature = base64.b64decode(payload[:_SIGNATURE_CHARACTERS])
            each.key.verify(signature, _PURPOSE + _body(payload))
            return each if payload.startswith(base64.b64encode(signature) + b"\n") else None
    return None


def command_in(payload: bytes) -> Command:
    """Only for a payload whose signer is known. Raises msgspec.DecodeError."""
    return msgspec.json.decode(_body(payload), type=Command)


def claimed_id(payload: bytes) -> str | None:
    """Where to send a refusal, and good for nothing else."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(_body(payload), type=_Identified).id
    return None


def _body(payload: bytes) -> bytes:
    return payload[_SIGNATURE_CHARACTERS + 1 :]
