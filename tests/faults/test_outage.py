import dask
import pytest

from distcluster.storage import outage
from distcluster.storage.outage import OutageError, patiently


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(outage.time, "sleep", lambda _: None)


def failing(*errors):
    errors = list(errors)

    def action():
        if errors:
            raise errors.pop()
        return "done"

    return action


def answered(status):
    """As s3fs raises it: an `OSError` that botocore's error caused."""
    error = OSError("failed")
    error.__cause__ = Exception()
    error.__cause__.response = {"ResponseMetadata": {"HTTPStatusCode": status}}
    return error


def test_faults_of_the_network_are_tried_again():
    assert patiently(failing(ConnectionResetError(), TimeoutError(), answered(503))) == "done"


@pytest.mark.parametrize("error", [FileNotFoundError(), answered(403), ValueError()])
def test_other_faults_are_raised_at_once(error):
    with pytest.raises(type(error)):
        patiently(failing(error))


def test_patience_ends_with_a_message_that_holds_no_url():
    with dask.config.set({"distcluster.outage": 0}), pytest.raises(OutageError) as raised:
        patiently(patiently, failing(ConnectionError("https://host/x?sig=dummy")))
    assert "run again" in str(raised.value)
    assert "dummy" not in str(raised.value)
