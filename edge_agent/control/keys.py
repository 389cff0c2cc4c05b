"""The operator's Ed25519 key pair, in OpenSSH's formats."""

import os
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from edge_agent.errors import UserError
from edge_agent.text import printable

_MAX_KEY_BYTES = 16_384


@dataclass(frozen=True)
class OperatorKey:
    """A public key that a gateway obeys. The gateway's config gives its name, so no signer can choose it."""

    key: Ed25519PublicKey
    name: str

    @classmethod
    def parse(cls, line: str) -> OperatorKey:
        try:
            key = formats.load_ssh_public_key(line.strip().encode())
        except ValueError, UnsupportedAlgorithm:
            key = None
        if not isinstance(key, Ed25519PublicKey):  # the line isn't repeated, as it may be the private key
            raise UserError("an operator key is not of the form 'ssh-ed25519 AAAA... name'; see edge-agent keygen")
        _, encoded, *comment = line.split()
        return cls(key, printable(" ".join(comment), 64) or encoded[-8:])


def generate(path: Path, name: str) -> str:
    """Writes a new private key, and returns the line that makes a gateway obey it."""
    key = Ed25519PrivateKey.generate()
    try:
        with open(path, "xb", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
            file.write(key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()))
    except FileExistsError:
        raise UserError(f"{path} exists, and a key is never overwritten; choose another name") from None
    return public_line(key, name)


def public_line(key: Ed25519PrivateKey, name: str) -> str:
    return f"{key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()} {name}"


def load_signing_key(path: Path) -> Ed25519PrivateKey:
    try:
        with path.open("rb") as file:
            key = formats.load_ssh_private_key(file.read(_MAX_KEY_BYTES), None)
    except OSError as error:
        raise UserError(f"can't read the signing key: {error.strerror}; check --signing-key") from None
    except ValueError, TypeError, UnsupportedAlgorithm:
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise UserError(f"{path} is not an Ed25519 private key without a passphrase; make one with edge-agent keygen")
    return key
