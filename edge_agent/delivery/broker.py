"""Where the broker is and how to log in. No message here repeats the URL, which may hold a password."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from edge_agent.errors import UserError

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
MAX_PASSWORD_BYTES = 65_535  # MQTT's own limit


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    username: str | None = None
    password: bytes | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = field(default=None, repr=False, compare=False)

    @classmethod
    def parse(
        cls,
        url: str,
        *,
        password_file: Path | str | None = None,
        password: str | None = None,
        ca_file: Path | str | None = None,
        cert_file: Path | str | None = None,
        key_file: Path | str | None = None,
    ) -> Broker:
        """The password comes from `password_file`, else `password`, else the URL."""
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
            extra = parts.path.strip("/") or parts.query or parts.fragment
            valid = parts.scheme in DEFAULT_PORTS and host and host.isprintable() and port != 0 and not extra
        except ValueError:
            valid = False
        if not valid:
            raise UserError("The MQTT URL is not valid. Write it as mqtt://[user@]host[:port], or mqtts:// for TLS.")

        if password_file:
            secret = _read_password(Path(password_file))
        else:
            secret = (password or unquote(parts.password or "")).encode(errors="surrogateescape")
        if len(secret) > MAX_PASSWORD_BYTES:
            raise UserError("The MQTT password is longer than MQTT allows. Check that its file holds nothing else.")
        if secret and not parts.username:
            raise UserError("An MQTT password was given without a user name. Add one: mqtts://user@host.")
        if parts.scheme == "mqtt" and (ca_file or cert_file or key_file):
            raise UserError("Certificates were given, but mqtt:// is not encrypted. Start the URL with mqtts://.")
        return cls(
            host=host,
            port=port or DEFAULT_PORTS[parts.scheme],
            username=unquote(parts.username) if parts.username else None,
            password=secret or None,
            tls=_tls_context(ca_file, cert_file, key_file) if parts.scheme == "mqtts" else None,
        )

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


def _read_password(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            secret = file.read(MAX_PASSWORD_BYTES + 3).rstrip(b"\r\n")
    except OSError as error:
        # The path stays out of the message: people put the password itself there by mistake.
        raise UserError(f"Cannot read the MQTT password file: {error.strerror}. Check --mqtt-password-file.") from None
    if not secret:
        raise UserError("The MQTT password file is empty. Write the password into it.")
    return secret


def _tls_context(ca: Path | str | None, cert: Path | str | None, key: Path | str | None) -> ssl.SSLContext:
    if key and not cert:
        raise UserError("A client key was given without its certificate. Add --mqtt-cert.")
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise UserError(f"Cannot load the CA file {ca}: {error.strerror}. Give --mqtt-ca a PEM file.") from None
    if cert:
        try:
            context.load_cert_chain(cert, key, password="")  # with None, OpenSSL would wait at a prompt
        except OSError as error:
            raise UserError(
                f"Cannot load the client certificate {cert} and its key: {error.strerror}. "
                "Give --mqtt-cert and --mqtt-key a matching PEM pair with no passphrase."
            ) from None
    return context
