"""Truth files: CSV rules that say which flows of a capture are attacks. docs/evaluation.md has the format."""

import csv
from ipaddress import ip_network
from pathlib import Path

import numpy as np

from edge_agent.errors import UserError
from edge_agent.flows.record import PROTOCOL_NUMBERS, is_in_network

IGNORE = "ignore"  # neither attack nor normal
COLUMNS = ["attack", "start", "end", "proto", "addr_a", "port_a", "addr_b", "port_b"]


def truth_of(capture: Path) -> Path:
    """Where a capture's truth file is, if it has one."""
    return capture.with_name(capture.name.split(".")[0] + ".truth.csv")


def labels_of(flows: np.ndarray, truth_path: Path) -> np.ndarray:
    """Each FLOW's attack name, which may be IGNORE, or "" if it's normal. The first rule that matches counts."""
    names, chosen = [""], np.zeros(len(flows), np.intp)
    try:
        with truth_path.open(newline="", encoding="utf-8-sig") as file:
            rules = csv.DictReader(file)
            if not set(COLUMNS) <= set(rules.fieldnames or ()):
                raise ValueError(f"its header isn't {','.join(COLUMNS)}")
            for rule in rules:
                if None in rule or None in rule.values() or not rule["attack"].strip():
                    raise ValueError(f"line {rules.line_num} lacks a name or has the wrong number of fields")
                chosen[(chosen == 0) & _matches(flows, {key: cell.strip() for key, cell in rule.items()})] = len(names)
                names.append(rule["attack"].strip())
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(f"can't use {truth_path}: {error}; docs/evaluation.md describes truth files") from error
    return np.array(names)[chosen]


def _matches(flows: np.ndarray, rule: dict[str, str]) -> np.ndarray:
    matches = (flows["end"] >= float(rule["start"] or "-inf")) & (flows["start"] <= float(rule["end"] or "inf"))
    if proto := rule["proto"].upper():
        matches &= flows["proto"] == (PROTOCOL_NUMBERS[proto] if proto in PROTOCOL_NUMBERS else int(proto))
    a, b = ((rule[f"addr_{side}"], rule[f"port_{side}"]) for side in "ab")
    forward = _is_at(flows, "src", *a) & _is_at(flows, "dest", *b)
    return matches & (forward | (_is_at(flows, "src", *b) & _is_at(flows, "dest", *a)))


def _is_at(flows: np.ndarray, end: str, address: str, port: str) -> np.ndarray:
    matches = flows[f"{end}_port"] == int(port) if port else np.ones(len(flows), bool)
    return matches & is_in_network(flows, end, ip_network(address)) if address else matches
