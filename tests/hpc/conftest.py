import pytest

from tests.hpc.desk import Desk
from tests.hpc.processes import disposable_cluster


def pytest_configure(config):
    config.addinivalue_line("markers", "slurm: needs root, and Slurm's and munge's programs")


@pytest.fixture
def desk(tmp_path):
    desk = Desk(str(tmp_path / "desk")).order()
    yield desk
    desk.order()  # Frees whatever a failed test has left standing still.


@pytest.fixture(scope="module")
def disposable():
    """A client whose workers may be killed. It is not the current one."""
    with disposable_cluster(2) as client:
        yield client
