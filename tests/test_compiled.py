import shutil
import subprocess
import sys
from pathlib import Path

import edge_agent
from edge_agent.compiled import kernel_sources

PACKAGE = Path(edge_agent.__file__).parent
NEW_STAGE = {
    "__init__.py": "",
    "parser.py": (
        "from edge_agent.compiled import kernel\n"
        "from edge_agent.new_stage import (\n    limits as most,\n)\n"
        "@kernel\ndef limit(): return most.LIMIT\n"
    ),
    "limits.py": "from edge_agent.new_stage.units import UNIT\nLIMIT = 2 * UNIT\n",
    "units.py": "UNIT = 1\n",
    "words.py": "from edge_agent.compiled import CACHE\n",
}


def test_a_new_package_is_covered_with_the_constants_that_its_kernels_use(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "edge_agent", ignore=shutil.ignore_patterns("__pycache__"))
    stage = package / "new_stage"
    stage.mkdir()
    for name, text in NEW_STAGE.items():
        (stage / name).write_text(text)
    assert {path.name for path in kernel_sources(package) if path.parent == stage} == set(NEW_STAGE) - {"words.py"}

    def limit():
        program = "from edge_agent.new_stage.parser import limit; print(limit())"
        command, environment = [sys.executable, "-B", "-c", program], {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment))

    assert limit() == 2
    (stage / "units.py").write_text("UNIT = 21\n")
    assert limit() == 42


def test_editing_the_shell_around_the_kernels_compiles_nothing():
    folders = {path.relative_to(PACKAGE).parts[0] for path in kernel_sources()}
    assert {"capture", "flows", "compiled.py"} <= folders
    assert not folders & {"commands", "delivery", "live", "views"}
