import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(scope="session")
def shared():
    """voc-release5's models and outputs, and samples of VOC2007."""
    if not os.environ.get("DPM_TEST_DATA"):
        pytest.skip("needs the reference data that DPM_TEST_DATA points to")
    return Path(os.environ["DPM_TEST_DATA"])
