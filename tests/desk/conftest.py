import pytest

from tests.desk.rig import Rig


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)
