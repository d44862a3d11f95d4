import pytest


@pytest.fixture
def saved(tmp_path):
    """Writes a text or bytes to a file, and gives its path."""

    def save(content, name="table.csv"):
        file = tmp_path / name
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return save
