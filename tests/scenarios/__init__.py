"""Seeded synthetic captures: the project's detection cases. They are files only; nothing is sent."""

from tests.scenarios.attacks import ATTACKS
from tests.scenarios.layouts import KINDS
from tests.scenarios.normal_life import NORMAL_LIFE
from tests.scenarios.scene import Rule
from tests.scenarios.site import CASES, Site

__all__ = ["ATTACKS", "CASES", "KINDS", "NORMAL_LIFE", "Rule", "Site"]
