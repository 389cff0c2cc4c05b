"""The one table of operations: each one's name, its effect, the words for an alert, and its techniques.

Technique ids are those of ATT&CK for ICS 18.1. They say what the operation would be if an intruder made it.
"""

from typing import NamedTuple

import numpy as np

from edge_agent.protocols import bacnet, enip, goose, http, modbus, mqtt, profinet, s7comm, tls
from edge_agent.protocols import record as r
from edge_agent.protocols.record import CONTROL, OTHER, READ, WRITE

ATTACK_VERSION = "18.1"
_COMMAND, CHANGE, _WATCH, _IDENTIFY, _DISCOVER = "T0855", "T0855 T0836", "T0861 T0801", "T0888", "T0846"
_DOWNLOAD, UPLOAD, _MODE, _RESTART, _INTERCEPT = "T0843", "T0845", "T0858", "T0816", "T0830"
_SILENCE, _FORGE, _DESTROY, _WEB = "T0804", "T0856", "T0809", "T0869"


class Action(NamedTuple):
    name: str
    effect: int = OTHER
    phrase: str = ""  # in the past tense; the object goes in {}, and [this part] is left out if there is none
    techniques: str = ""


def _read(name: str, phrase: str = "read {}", techniques: str = _WATCH) -> Action:
    return Action(name, READ, phrase, techniques)


def _write(name: str, phrase: str = "wrote {}", techniques: str = CHANGE) -> Action:
    return Action(name, WRITE, phrase, techniques)


def _control(name: str, phrase: str, techniques: str = _COMMAND) -> Action:
    return Action(name, CONTROL, phrase, techniques)


def _others(names: dict[int, str], variant: int = 0) -> dict[int | tuple[int, int], Action]:
    return {(code, variant): Action(name) for code, name in names.items()}


_DNS: dict[int | tuple[int, int], Action] = {
    0: _read("query", "looked up {}", _WEB),
    5: _write("update", "updated the zone {}", _INTERCEPT),
    **_others({1: "inverse query", 2: "status", 4: "notify"}),
}
_METHODS = {
    "GET": _read("get", "fetched {}", _WEB),
    "HEAD": _read("head", "asked about {}", _WEB),
    "FETCH": _read("fetch", "fetched {}", _WEB),
    "POST": _write("post", "posted to {}", _WEB),
    "PUT": _write("put", "replaced {}"),
    "PATCH": _write("patch", "changed {}"),
    "IPATCH": _write("ipatch", "changed {}"),
    "DELETE": _write("delete", "deleted {}", _DESTROY),
    "OPTIONS": Action("options"),
    "TRACE": Action("trace"),
    "CONNECT": Action("connect", OTHER, "asked for a tunnel[ to {}]", "T0884"),
}
_IEC_COMMANDS = (
    _control("single command", "switched {}"),
    _control("double command", "switched {}"),
    _control("regulating step command", "stepped {}"),
    _write("normalised set point", "set {}"),
    _write("scaled set point", "set {}"),
    _write("floating-point set point", "set {}"),
    _write("bit string command", "set {}"),
)

# By protocol, then by code or (code, variant).
_ACTIONS: dict[int, dict[int | tuple[int, int], Action]] = {
    r.MODBUS: {
        1: _read("read coils"),
        2: _read("read discrete inputs"),
        3: _read("read holding registers"),
        4: _read("read input registers"),
        5: _write("write single coil"),
        6: _write("write single register"),
        7: _read("read exception status", "read the exception status[ of {}]", _IDENTIFY),
        8: _read("diagnostics", "read diagnostics[ of {}]", _IDENTIFY),
        (8, modbus.RESTART): _control("restart communications", "restarted communications[ of {}]", _RESTART),
        (8, modbus.LISTEN_ONLY): _control("force listen-only mode", "forced listen-only mode[ on {}]", _SILENCE),
        (8, modbus.CHANGE_DIAGNOSTICS): _write("change diagnostics", "changed diagnostic registers[ of {}]"),
        11: _read("get event counter", "read the event counter[ of {}]", _IDENTIFY),
        12: _read("get event log", "read the event log[ of {}]", _IDENTIFY),
        15: _write("write multiple coils"),
        16: _write("write multiple registers"),
        17: _read("report server id", "read the server id[ of {}]", _IDENTIFY),
        20: _read("read file record"),
        21: _write("write file record"),
        22: _write("mask write register"),
        23: _write("read and write multiple registers"),
        24: _read("read FIFO queue"),
        43: _read("read device identification", "read the device identification[ of {}]", _IDENTIFY),
        90: _control("Schneider UMAS", "sent a Schneider engineering command[ to {}]"),
    },
    r.MQTT: {
        mqtt.CONNECT: Action("connect", OTHER, "connected[ as {}]"),
        mqtt.PUBLISH: _write("publish", "published[ to {}]", _FORGE),
        (mqtt.PUBLISH, mqtt.DELIVERY): _write("deliver", "delivered a message[ on {}]", ""),
        mqtt.SUBSCRIBE: _read("subscribe", "subscribed[ to {}]"),
        mqtt.UNSUBSCRIBE: Action("unsubscribe", OTHER, "unsubscribed[ from {}]"),
        **_others({12: "ping", 14: "disconnect", 15: "authenticate"}),
    },
    r.DNS: _DNS,
    r.MDNS: _DNS | {0: _read("query", "looked up {}", _DISCOVER)},
    r.DHCP: {
        2: _write("offer", "offered an address", _INTERCEPT),
        5: _write("acknowledge", "handed out an address", _INTERCEPT),
        **_others({1: "discover", 3: "request", 4: "decline", 7: "release", 8: "inform"}),
    },
    r.TLS: {tls.HELLO: Action("client hello", OTHER, "connected[ to {}]", _WEB)},
    r.HTTP: {code: _METHODS[name] for code, name in enumerate(http.METHODS, 1)},
    r.COAP: {
        code: _METHODS[name]
        for code, name in enumerate(("GET", "POST", "PUT", "DELETE", "FETCH", "PATCH", "IPATCH"), 1)
    },
    r.S7COMM: {
        0: Action("user data"),
        (0, s7comm.DEBUG): _read("programmer command", "watched the program run", "T0868"),
        (0, s7comm.FORCE): _control("force variable", "forced a variable", CHANGE),
        (0, s7comm.HALT): _control("breakpoint or memory reset", "set a breakpoint or reset the memory", _MODE),
        (0, s7comm.CYCLIC_READ): _read("cyclic read", "asked for cyclic data"),
        (0, s7comm.LIST_BLOCKS): _read("list blocks", "listed the program's blocks", _IDENTIFY),
        (0, s7comm.CPU_SERVICE): Action("CPU service"),
        (0, s7comm.READ_STATUS): _read("read system status", "read the system status list", _IDENTIFY),
        (0, s7comm.PASSWORD): Action("log in", OTHER, "sent a password", "T0859"),
        (0, s7comm.SEND_BLOCK): _write("send data", "sent a block of data"),
        (0, s7comm.READ_CLOCK): _read("read clock", "read the clock", ""),
        (0, s7comm.SET_CLOCK): _write("set clock", "set the clock"),
        0x04: _read("read variable"),
        0x05: _write("write variable"),
        0x1A: _control("request download", "began a program download[ of {}]", _DOWNLOAD),
        0x1B: _control("download block", "took in a program download[ of {}]", _DOWNLOAD),
        0x1C: _control("download ended", "finished a program download[ of {}]", _DOWNLOAD),
        0x1D: _read("start upload", "began a program upload[ of {}]", UPLOAD),
        0x1E: _read("upload", "uploaded the program", UPLOAD),
        0x1F: _read("end upload", "finished a program upload", UPLOAD),
        0x28: _control("PLC control", "ran a control service[ named {}]"),
        (0x28, s7comm.START): _control("PLC start", "started the PLC", _MODE),
        (0x28, s7comm.INSERT): _control("insert block", "activated a program block", _DOWNLOAD),
        (0x28, s7comm.DELETE): _control("delete block", "deleted a program block", _DESTROY),
        0x29: _control("PLC stop", "stopped the PLC", _MODE),
        0xF0: Action("set up communication"),
    },
    r.DNP3: {
        1: _read("read"),
        2: _write("write"),
        3: _control("select", "selected {}"),
        4: _control("operate", "operated {}"),
        5: _control("direct operate", "operated {}"),
        6: _control("direct operate without reply", "operated {}"),
        9: _write("freeze and clear", "cleared {}"),
        10: _write("freeze and clear without reply", "cleared {}"),
        13: _control("cold restart", "ordered a cold restart[ of {}]", _RESTART),
        14: _control("warm restart", "ordered a warm restart[ of {}]", _RESTART),
        15: _control("initialise data", "reset the data[ of {}]"),
        16: _control("initialise application", "reset an application", _MODE),
        17: _control("start application", "started an application", _MODE),
        18: _control("stop application", "stopped an application", _MODE),
        19: _write("save configuration", "saved the configuration[ of {}]"),
        21: _control("disable unsolicited", "disabled unsolicited reports[ of {}]", _SILENCE),
        22: _write("assign class", "changed the event class[ of {}]"),
        27: _write("delete file", "deleted a file", _DESTROY),
        28: _read("get file info", "asked about a file", _IDENTIFY),
        31: _control("activate configuration", "activated a configuration"),
        **_others({0: "confirm", 7: "freeze", 8: "freeze without reply", 11: "freeze at time"}),
        **_others({12: "freeze at time without reply", 20: "enable unsolicited", 23: "measure delay"}),
        **_others({24: "record current time", 25: "open file", 26: "close file", 29: "authenticate file"}),
        **_others({30: "abort file", 32: "authenticate"}),
    },
    r.IEC104: {
        **{45 + step: action for step, action in enumerate(_IEC_COMMANDS)},
        **{58 + step: action._replace(name=f"{action.name} with time") for step, action in enumerate(_IEC_COMMANDS)},
        100: _read("interrogation", "interrogated {}"),
        101: _read("counter interrogation", "read the counters[ of {}]"),
        102: _read("read"),
        103: _write("clock synchronisation", "set the clock[ of {}]"),
        105: _control("reset process", "reset {}", _RESTART),
        110: _write("normalised parameter", "set a parameter[ of {}]"),
        111: _write("scaled parameter", "set a parameter[ of {}]"),
        112: _write("floating-point parameter", "set a parameter[ of {}]"),
        113: _write("parameter activation", "activated a parameter[ of {}]"),
        122: _read("call file", "asked for a file[ at {}]"),
        125: _write("file segment", "sent a file[ to {}]"),
        **_others({104: "test", 106: "delay acquisition", 107: "test with time", 120: "file ready"}),
        **_others({121: "section ready", 123: "last section", 124: "acknowledge file", 127: "query log"}),
    },
    r.ENIP: {
        0x01: _read("get all attributes"),
        0x02: _write("set all attributes"),
        0x03: _read("get attribute list"),
        0x04: _write("set attribute list"),
        0x05: _control("reset", "reset {}", _RESTART),
        0x06: _control("start", "started {}", _MODE),
        0x07: _control("stop", "stopped {}", _MODE),
        0x08: _write("create", "created an object[ in {}]"),
        0x09: _write("delete", "deleted {}", _DESTROY),
        0x0A: _write("nested multiple services", "sent nested requests, which may write"),
        0x0D: _write("apply attributes", "applied the settings[ of {}]"),
        0x0E: _read("get attribute"),
        0x10: _write("set attribute"),
        0x11: _read("find next instance"),
        0x15: _write("restore", "restored the settings[ of {}]"),
        0x16: _write("save", "saved the settings[ of {}]"),
        0x18: _read("get member"),
        0x19: _write("set member"),
        0x1A: _write("insert member"),
        0x1B: _write("remove member"),
        0x4C: _read("read tag"),
        0x4D: _write("write tag"),
        0x4E: _write("read, modify and write tag"),
        0x52: _read("read tag fragment"),
        0x53: _write("write tag fragment"),
        0x55: _read("list instances", "listed the tags or instances[ of {}]"),
        (0x4B, enip.PCCC_READ): _read("PCCC read", "read over PCCC"),
        (0x4B, enip.PCCC_WRITE): _write("PCCC write", "wrote over PCCC"),
        (0x4B, enip.PCCC_MODE): _control("PCCC change mode", "changed the controller's mode", _MODE),
        (0x52, enip.CONNECTION): _write("nested unconnected send", "sent a wrapped request, which may write"),
        **_others({0x4E: "forward close", 0x54: "forward open", 0x5B: "large forward open"}, enip.CONNECTION),
        (0x63, enip.ENCAPSULATION): _read("list identity", "asked for the identity", _DISCOVER),
        **_others({0: "no operation", 4: "list services", 0x64: "list interfaces"}, enip.ENCAPSULATION),
        **_others({0x65: "register session", 0x66: "unregister session"}, enip.ENCAPSULATION),
    },
    r.BACNET: {
        0: _write("acknowledge alarm", "acknowledged an alarm", "T0878"),
        3: _read("get alarm summary", "read the alarms"),
        4: _read("get enrollment summary", "read the event enrollments"),
        5: _read("subscribe to changes", "subscribed[ to {}]"),
        6: _read("read file"),
        7: _write("write file"),
        8: _write("add list element"),
        9: _write("remove list element"),
        10: _write("create object", "created an object"),
        11: _write("delete object", "deleted {}", _DESTROY),
        12: _read("read property"),
        14: _read("read multiple properties"),
        15: _write("write property"),
        16: _write("write multiple properties"),
        17: _control("device communication control", "switched a device's communication off or on", _SILENCE),
        20: _control("reinitialise device", "reinitialised a device", _RESTART),
        26: _read("read range"),
        27: _control("life safety operation", "silenced or reset a life safety device"),
        28: _read("subscribe to property changes", "subscribed[ to {}]"),
        29: _read("get event information", "read the events"),
        **_others({1: "change notification", 2: "event notification", 18: "private transfer", 19: "text message"}),
        (6, bacnet.UNCONFIRMED): _write("time synchronisation", "set the clock"),
        (7, bacnet.UNCONFIRMED): _read("who has", "searched for an object", _DISCOVER),
        (8, bacnet.UNCONFIRMED): _read("who is", "searched for devices", _DISCOVER),
        (9, bacnet.UNCONFIRMED): _write("UTC time synchronisation", "set the clock"),
        (10, bacnet.UNCONFIRMED): _write("write group", "wrote a group of channels"),
        **_others({0: "I am", 1: "I have", 2: "unconfirmed change notification"}, bacnet.UNCONFIRMED),
        **_others({3: "unconfirmed event notification", 4: "unconfirmed private transfer"}, bacnet.UNCONFIRMED),
    },
    r.OPCUA: {
        422: _read("find servers", "searched for servers", _DISCOVER),
        428: _read("get endpoints", "listed the endpoints", _IDENTIFY),
        488: _write("add nodes", "added nodes"),
        494: _write("add references", "added references"),
        500: _write("delete nodes", "deleted nodes", _DESTROY),
        506: _write("delete references", "deleted references", _DESTROY),
        527: _read("browse", "browsed the nodes"),
        533: _read("browse next", "browsed the nodes"),
        554: _read("translate browse paths", "looked up nodes"),
        615: _read("query", "queried the nodes"),
        631: _read("read"),
        664: _read("history read", "read the history"),
        673: _write("write"),
        700: _write("history update", "changed the history"),
        712: _control("call", "called {}"),
        751: _read("create monitored items", "subscribed to nodes"),
        **_others({437: "register server", 446: "open secure channel", 452: "close secure channel"}),
        **_others({461: "create session", 467: "activate session", 473: "close session", 479: "cancel"}),
        **_others({560: "register nodes", 566: "unregister nodes", 763: "modify monitored items"}),
        **_others({769: "set monitoring mode", 781: "delete monitored items", 787: "create subscription"}),
        **_others({793: "modify subscription", 799: "set publishing mode", 826: "publish", 832: "republish"}),
        **_others({841: "transfer subscriptions", 847: "delete subscriptions"}),
    },
    r.PROFINET: {
        3: _read("DCP get", "read a station's settings", _IDENTIFY),
        4: _control("DCP set", "sent a DCP Set[ of {}]", CHANGE),
        (4, profinet.FACTORY_RESET): _control("DCP factory reset", "ordered a factory reset", _RESTART),
        5: _read("DCP identify", "searched for stations[ named {}]", _DISCOVER),
        6: Action("DCP hello"),
    },
    r.GOOSE: {
        goose.FIRST_STATE: Action("first state", OTHER, "began to publish {}"),
        goose.NEW_STATE: _write("new state", "published a new state[ of {}]", _FORGE),
        goose.EARLIER_STATE: _control("earlier state", "went back to an earlier state number[ of {}]", _FORGE),
    },
}
ACTIONS = {
    (protocol, *(key if isinstance(key, tuple) else (key, 0))): action
    for protocol, actions in _ACTIONS.items()
    for key, action in actions.items()
}


def action_of(protocol: int, code: int, variant: int) -> Action:
    return ACTIONS.get((protocol, code, variant)) or Action("unknown" if code == r.UNKNOWN_CODE else f"code {code}")


def fill_effects(effects: np.ndarray) -> None:
    for (protocol, code, variant), action in ACTIONS.items():
        effects[protocol, variant, code] = action.effect
