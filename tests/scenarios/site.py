"""A generated network, and its capture files."""

from dataclasses import replace
from pathlib import Path
from random import Random

from tests.scenarios.attacks import ATTACKS
from tests.scenarios.habits import DAY, HOUR
from tests.scenarios.layouts import Layout
from tests.scenarios.normal_life import NORMAL_LIFE
from tests.scenarios.scene import Rule, Scene, write_truth

MIDNIGHT = 20150 * DAY  # 3 March 2025, UTC
CASES = ATTACKS | NORMAL_LIFE
_LONG_CASES = {"slow-scan", "rare-beacon", "quiet-night", "rotating-peers", "capture-gap", "ordinary-day"}


class Site:
    """The same kind and seed always give the same devices and the same files."""

    def __init__(self, kind: str, seed: int):
        self._name = f"{kind}/{seed}"
        self.layout = Layout(kind, Random(self._name))

    def write_normal(self, path, hours: float = 24) -> None:
        """Ordinary traffic from 09:00 UTC on."""
        Scene(self.layout, Random(f"{self._name}/normal"), MIDNIGHT + 9 * HOUR, hours * HOUR).write(path)

    def write_case(self, name: str, path) -> list[Rule]:
        """Half an hour or an hour, a week later. The first rule is the attack's; normal life has no rules."""
        rng = Random(f"{self._name}/{name}")
        hour = rng.uniform(1, 4) if name == "quiet-night" else rng.uniform(8, 20)
        seconds = HOUR if name in _LONG_CASES else HOUR / 2
        scene = Scene(self.layout, rng, MIDNIGHT + 7 * DAY + round(hour * HOUR), seconds)
        rules = CASES[name](scene) or []
        scene.write(path)
        return [rule if rule.attack == "ignore" else replace(rule, attack=name) for rule in rules]

    def write_folder(self, folder: Path, hours: float = 24, cases=CASES) -> None:
        """normal.pcap, test-CASE.pcap for each case, and test-CASE.truth.csv for each attack."""
        folder.mkdir(parents=True, exist_ok=True)
        self.write_normal(folder / "normal.pcap", hours)
        for name in cases:
            if rules := self.write_case(name, folder / f"test-{name}.pcap"):
                write_truth(folder / f"test-{name}.truth.csv", rules)
