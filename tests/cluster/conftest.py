import pytest
from sites import Site, make_network


@pytest.fixture(scope="session")
def network():
    make_network()


@pytest.fixture(scope="session")
def site(network, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site.open()
