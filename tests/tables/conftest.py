import pytest

from train.tables import ColumnMapping, read_table


@pytest.fixture
def read(tmp_path):
    def read_text(text, **mapping):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, ColumnMapping(**mapping))

    return read_text
