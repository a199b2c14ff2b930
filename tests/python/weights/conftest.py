import pytest


@pytest.fixture
def members(caplog):
    from members import Members

    with Members() as made:
        yield made
    assert [record for record in caplog.get_records("call") if record.levelname == "ERROR"] == []
