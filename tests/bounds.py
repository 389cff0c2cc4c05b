"""Runs a fuzzer in a process of its own, where Numba checks every index."""

import json
import os
import subprocess
import sys
from pathlib import Path

IS_LONG = bool(os.environ.get("CDA_ADN_LONG_FUZZ"))


def run_checked(module, *arguments):
    """The module's findings."""
    run = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert run.returncode == 0, run.stderr
    print(run.stdout)
    result = json.loads(run.stdout)
    assert result["checked"]
    return result
