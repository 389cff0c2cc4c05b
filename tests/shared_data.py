"""Where the public research data lies, for the tests that can use it."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("CDA_ADN_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="no research data; set CDA_ADN_DATA")
