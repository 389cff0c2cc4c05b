import subprocess
import sys

import pytest


def output_of(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=300).split()


def test_a_command_neither_loads_scipy_s_linear_algebra_nor_hides_it():
    pytest.importorskip("scipy")
    program = """
import os, sys
from edge_agent.commands import main
sys.argv[1:] = ["flows", "--read", os.path.join(sys.modules["edge_agent"].__path__[0], "demo/normal.pcap.gz")]
sys.stdout = open(os.devnull, "w")
main()
sys.stdout = sys.__stdout__
print("scipy.linalg" in sys.modules)
import numba, numpy
print(numba.njit(lambda a: a @ a)(numpy.ones(3)))  # needs SciPy's BLAS
"""
    assert output_of(program) == ["False", "3.0"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_releasing_memory_leaves_other_libraries_mapped():
    program = r"""
import re, pathlib, llvmlite.binding
from edge_agent.live.footprint import release
def resident():
    sizes = re.findall(r"libllvmlite.*\n(?:.*\n)*?Rss: +(\d+)", pathlib.Path("/proc/self/smaps").read_text())
    return sum(map(int, sizes))
before = resident()
release()
print(before, resident())
"""
    before, after = map(int, output_of(program))
    assert after > 0.9 * before > 0
