import pytest

from tests.models.builders import save_dense


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    """A TF2 model with two signatures. Do not change it."""
    return save_dense(tmp_path_factory.mktemp("models") / "dense")
