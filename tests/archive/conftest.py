import pytest

from bili_mitm.location import Schema


@pytest.fixture(params=["file", "schema"])
def location(request, tmp_path):
    """Of an archive that is not there yet, in each database."""
    return tmp_path if request.param == "file" else Schema(request.getfixturevalue("database_url"))
