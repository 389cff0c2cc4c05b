"""Every option, declared once. Each is also a key in the TOML file and a CDA_ADN_ environment variable."""

import difflib
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from edge_agent.errors import UserError
from edge_agent.site.folder import default_state

MAX_CONFIG_BYTES = 1 << 20


class _Positive(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not a number.", param, ctx)


class _Option(click.Option):
    """May also stand before its subcommand's name."""

    def consume_value(self, ctx: click.Context, opts: Mapping[str, Any]) -> tuple[Any, ParameterSource]:
        value, source = super().consume_value(ctx, opts)
        if ctx.parent and self.name and rank(self.name, ctx.parent) == 0:
            earlier = ctx.parent.params[self.name]
            earlier = [earlier] if self.multiple and isinstance(earlier, str) else earlier
            if source != ParameterSource.COMMANDLINE:
                return earlier, ParameterSource.COMMANDLINE
            if self.multiple:
                return [*earlier, *value], source
        return value, source


class _OnePath(click.Path):
    def split_envvar_value(self, rv: str) -> list[str]:
        return [rv]  # Zeek's rotated logs have colons in their names


class _Whole(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.splitlines()


class ManyFiles(click.Group):
    """Lets --read take several paths, as a shell's wildcard gives them, here and in every subcommand."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        commands, is_listing = set(self.commands), False
        for word in args:
            if spread[-1:] == ["--read"] or word.startswith("--read="):
                is_listing = True
            elif word in commands:
                commands, is_listing = set(), False
            elif word.startswith("-") and word != "-":
                is_listing = False
            elif is_listing:
                spread.append("--read")
            spread.append(word)
        return super().parse_args(ctx, spread)


_PATH = click.Path(path_type=Path, readable=False)
_OPTIONS: dict[str, dict[str, Any]] = {
    "iface": {"metavar": "NAME", "help": "Capture on this interface."},
    "read": {
        "type": _OnePath(path_type=Path, readable=False),
        "multiple": True,
        "metavar": "PATH...",
        "help": "Captures, Zeek conn.logs or folders of them, as one stream in time order; - is standard input.",
    },
    "state": {"type": _PATH, "default": default_state, "help": "The folder for the site's profile and queued alerts."},
    "model": {"type": _PATH, "help": "A bundle from edge-export, in place of the packaged model."},
    "backend": {
        "type": click.Choice(["auto", "cpu", "cuda", "tensorrt"]),
        "default": "auto",
        "help": "Runs the model.",
    },
    "scores": {"type": _PATH, "help": "With --read: write each flow's score to this CSV file."},
    "output": {"type": _PATH, "help": "Write here, not to standard output."},
    "false_alerts_per_day": {"type": _Positive(0.001, 1000), "default": 1.0, "help": "Sensitivity."},
    "mute": {
        "multiple": True,
        "type": click.UNPROCESSED,
        "metavar": "RULE",
        "help": "As in device=192.0.2.7,port=443.",
    },
    "home_net": {
        "multiple": True,
        "metavar": "NETWORK",
        "help": "The site's own addresses, as in 192.0.2.0/24. By default they are inferred.",
    },
    "windows": {
        "type": click.IntRange(0, 5000),
        "default": 100,
        "help": "K: the windows of the first fit and of the output head. 0 keeps all the model's own heads.",
    },
    "learn_seconds": {"type": _Positive(1), "default": 3600.0, "help": "The longest wait for a first profile."},
    "refine_seconds": {"type": _Positive(0), "default": 86400.0, "help": "How long the profile is refitted often."},
    "sensor": {"metavar": "NAME", "help": "In alerts and topics. By default, from the host name and hardware."},
    "mqtt": {"metavar": "URL", "help": "mqtt[s]://[user@]host[:port], or off. Live default: mqtt://localhost:1883."},
    "mqtt_password_file": {"type": _PATH, "help": "Or set CDA_ADN_MQTT_PASSWORD."},
    "mqtt_ca": {"type": _PATH, "help": "Trust this certificate authority, not the system's."},
    "mqtt_cert": {"type": _PATH, "help": "A client certificate."},
    "mqtt_key": {"type": _PATH, "help": "Its key."},
    "home_assistant": {"is_flag": True, "help": "Announce the sensor to Home Assistant."},
    "metrics": {"metavar": "[HOST:]PORT", "help": "Serve Prometheus metrics; on loopback unless HOST is given."},
    "eve": {"type": _PATH, "help": "Also append events to this file, shaped for a SIEM."},
    "operator_key": {
        "multiple": True,
        "type": _Whole(),
        "metavar": "KEY",
        "help": "Obey commands over MQTT that this public key has signed. Without one, commands are off.",
    },
    "signing_key": {"type": _PATH, "help": "The private key from keygen, for commands over MQTT."},
    "vetted": {"is_flag": True, "help": "The traffic is known to hold no attack, so none of it is trimmed."},
    "json": {"is_flag": True, "help": "Print JSON."},
    "csv": {"is_flag": True, "help": "Print CSV."},
}
MODEL = ("state", "model", "backend", "windows")
POLICY = ("false_alerts_per_day", "mute", "home_net", "learn_seconds", "refine_seconds", "sensor")
BROKER = ("mqtt", "mqtt_password_file", "mqtt_ca", "mqtt_cert", "mqtt_key")


def options(*names: str, **variants: dict[str, Any]) -> Callable[[Any], Any]:
    """`variants` are for options that mean something else to this command."""

    def decorate(command: Any) -> Any:
        for name in reversed(names):
            spec: dict[str, Any] = _OPTIONS[name] | variants.get(name, {})
            shown = "default" in spec and not callable(spec["default"])
            flag = "--" + name.replace("_", "-")
            variable = f"CDA_ADN_{name.upper()}"
            command = click.option(flag, cls=_Option, envvar=variable, show_default=shown, **spec)(command)
        return click.option(
            "--config",
            type=_PATH,
            envvar="CDA_ADN_CONFIG",
            is_eager=True,
            expose_value=False,
            callback=_take_defaults,
            help="A TOML file with any of these options as keys.",
        )(command)

    return decorate


def _take_defaults(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """The file's keys become defaults."""
    if context.parent and rank("config", context) > 0:
        defaults = dict(context.parent.default_map or {})
    else:
        defaults = _read_config(path) if path else {}
    for option in context.command.params:
        if option.multiple and not isinstance(defaults.get(option.name or "", ()), (list, tuple)):
            defaults[option.name or ""] = [defaults[option.name or ""]]
    context.default_map = defaults


def _read_config(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise UserError(f"the config file {path} is over {MAX_CONFIG_BYTES >> 20} MiB; check --config")
        config = {key.replace("-", "_"): value for key, value in tomllib.loads(content.decode("utf-8-sig")).items()}
    except OSError as error:
        raise UserError(f"can't read the config file {path}: {error.strerror}; check --config") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"the config file {path} is not TOML in UTF-8: {error}") from error
    for key, value in config.items():
        if key not in _OPTIONS:
            guess = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(key, _OPTIONS, 1))
            raise UserError(f"unknown key {key!r} in {path}{guess or '; the keys are the options of --help'}")
        if key != "mute":
            is_list = isinstance(value, list) and _OPTIONS[key].get("multiple")
            if any(isinstance(item, (list, dict)) or "\0" in str(item) for item in (value if is_list else [value])):
                raise UserError(f"{key} in {path} must be one number, truth value or string, with no NUL in it")
            config[key] = [*map(str, value)] if is_list else str(value)
    return config


def rank(name: str, context: click.Context | None = None) -> int:
    """Where an option's value came from: 0 the command line, 1 the environment, 2 the file, 3 nowhere."""
    sources = (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT, ParameterSource.DEFAULT_MAP)
    source = (context or click.get_current_context()).get_parameter_source(name)
    return sources.index(source) if source in sources else len(sources)


def reads_file() -> bool:
    """--read or --iface: the nearer one wins, so a gateway's config file serves for analysing files too."""
    if rank("read") == rank("iface"):
        raise click.UsageError("Give either --iface NAME or --read FILE.")
    return rank("read") < rank("iface")
