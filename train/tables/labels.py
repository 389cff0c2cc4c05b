"""What a label says: normal, an attack, or nothing that we know."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from train.tables.cells import BLANKS, without_fraction
from train.tables.mapping import NORMAL_LABELS, Conventions

log = logging.getLogger(__name__)

NORMAL, UNLABELLED = "normal", ""
COLUMNS = {  # as labelled Zeek logs name them; IoT-23 joins three with spaces
    "label": "label",
    "attack_class": "detailed-label|det_label",
    "joined_labels": "tunnel_parents label detailed-label",
}
_CLASS_LENGTH = 60
_JOINT = re.compile(r" {3,}")

# These match a label's words, in lower case and a space apart.
_NO_LABEL = re.compile(
    r"\b(background|unknown|unlabell?ed|unclassified|undefined|no label|not labell?ed|need manual label|tbd)\b|^$"
)
_NORMAL = re.compile(r"\b(normal|benign|legitimate)\b")
_NEGATION = re.compile(r"\b(no|non|not|anti|maybe|possibl[ey])\b")
_ATTACK = re.compile(
    r"\b(attack|malicious|malware|anomal|abnormal|intrusion|infiltrat|infilterat|exfiltrat|exploit|inject|spoof|poison"
    r"|flood|brute|dictionary|password|patator|fuzz|backdoor|ransom|trojan|shell ?code|heart ?bleed|slowloris|hijack"
    r"|botnet|mirai|gafgyt|bashlite|okiru|torii|lateral movement|establish foothold|man in the middle|data alteration"
    r"|command and control|reconn|fingerprint|host discovery|ping sweep)|scan"
    r"|\b(d? ?do ?s|dr ?do ?s|c c|c2|bot|xss|mitm|sqli|recon|probe|probing|replay|worms?|spam|u2r|r2l)\b"
)
_UNNAMED_ATTACKS = ("1", "true", "yes")

Texts = tuple[list[str], np.ndarray]  # a column's different texts, and each row's index among them


@dataclass(frozen=True)
class Labels:
    classes: np.ndarray  # NORMAL, UNLABELLED, or the attack's name in lower case
    unknown: dict[str, int]  # rows by label, where the label seems to mean something but we don't know what


def read_labels(columns: Mapping[str, Texts], size: int, conventions: Conventions, path: Path) -> Labels:
    """Says aloud how many rows have each verdict, and which labels gave none."""
    pairs, index = _pairs(columns, size)
    if not any(label or name for label, name in pairs):
        log.info("%s has no labels", path)
        return Labels(np.full(size, UNLABELLED), {})
    is_name_enough = not any(label for label, _ in pairs)
    verdicts = [_verdict(name if is_name_enough else label, name, conventions) for label, name in pairs]
    counts = np.bincount(index, minlength=len(pairs)).tolist()
    open_labels, unknown, total = Counter[str](), Counter[str](), Counter[str | None]()
    for (label, name), verdict, count in zip(pairs, verdicts, counts, strict=True):
        total[verdict or UNLABELLED] += count
        if not verdict:
            open_labels[label or name] += count
        if verdict is None:
            unknown[label or name] += count
    attacks = size - total[NORMAL] - total[UNLABELLED]
    log.info("%s: %d normal, %d attack and %d unlabelled flows", path, total[NORMAL], attacks, total[UNLABELLED])
    if open_labels:
        remedy = "list labels under normal_labels or attack_labels to give them a meaning"
        log.warning("%s: %d flows are unlabelled: %s; %s", path, total[UNLABELLED], listing(open_labels), remedy)
    return Labels(np.array([verdict or UNLABELLED for verdict in verdicts])[index], dict(unknown))


def listing(counts: Mapping[str, int]) -> str:
    commonest = [f"{label[:_CLASS_LENGTH]!r} ({count})" for label, count in Counter(counts).most_common(5)]
    return ", ".join(commonest) + (f" and {len(counts) - 5} more labels" if len(counts) > 5 else "")


def _pairs(columns: Mapping[str, Texts], size: int) -> tuple[list[tuple[str, str]], np.ndarray]:
    """The different (label, attack's name) pairs, and each row's index among them."""
    absent = [""], np.zeros(size, int)
    (labels, label_of), (names, name_of) = columns.get("label", absent), columns.get("attack_class", absent)
    if "joined_labels" in columns and "label" not in columns:
        joined, label_of = columns["joined_labels"]
        labels = [re.sub(r"^\S+\s*", "", text) for text in joined]
    codes, index = np.unique(label_of.astype(np.int64) * len(names) + name_of, return_inverse=True)
    pairs = []
    for code in codes.tolist():
        label, *more = _JOINT.split(labels[code // len(names)])
        parts = [part for part in (*more, *_JOINT.split(names[code % len(names)])) if part not in BLANKS]
        pairs.append(("" if label in BLANKS else label, "-".join(parts)))
    return pairs, index


def _verdict(label: str, name: str, conventions: Conventions) -> str | None:
    """NORMAL, an attack's name, UNLABELLED if the label says so itself, or None."""
    is_attack = _is_attack(label, conventions)
    if is_attack is None and _NO_LABEL.search(_words(label)):
        return UNLABELLED
    if is_attack is None and name:  # classes may be numbered under one column and named under the other
        is_attack = _is_attack(name, conventions)
    if not is_attack:
        return None if is_attack is None else NORMAL
    name = name or label
    is_unnamed = without_fraction(name).casefold() in _UNNAMED_ATTACKS or _is_attack(name, conventions) is False
    return "attack" if is_unnamed else name.lower()[:_CLASS_LENGTH]


def _is_attack(label: str, conventions: Conventions) -> bool | None:
    plain, words = without_fraction(label).casefold(), _words(label)
    if plain in map(str.casefold, conventions.attack_labels):
        return True
    if plain in map(str.casefold, conventions.normal_labels):
        return False
    if _NO_LABEL.search(words):
        return None
    if conventions.normal_labels != NORMAL_LABELS and not conventions.attack_labels:
        return True  # the user has said what is normal, and so what isn't
    says_normal, says_attack = bool(_NORMAL.search(words)), plain in _UNNAMED_ATTACKS or bool(_ATTACK.search(words))
    return None if says_normal == says_attack or _NEGATION.search(words) else says_attack


def _words(label: str) -> str:
    """PortScan, port_scan and flow=Port-Scan all hold "port scan"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label[:200]).casefold()))
