import pytest

import filbert
from filbert.export.folder import export_model
from qa.support.loans import trained_pipeline


@pytest.fixture(scope="session")
def loans_folder(tmp_path_factory):
    """It has been moved since it was written."""
    export_model(filbert.load(trained_pipeline()).model, first := tmp_path_factory.mktemp("export") / "first")
    return first.rename(first.with_name("moved here"))
