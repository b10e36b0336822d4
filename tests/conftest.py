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


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    from dpm.data.scenes import write_scenes

    return write_scenes(tmp_path_factory.mktemp("scenes"), train=24, test=12)


@pytest.fixture(scope="session")
def weights(scenes, tmp_path_factory):
    """A model file with both classes of the scenes."""
    import dpm
    from helpers import QUICK

    out = tmp_path_factory.mktemp("model")
    dpm.train(scenes, QUICK, out=str(out), device="cpu")
    return out / "model.safetensors"


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `dpm` in an empty folder; returns its status and all that it printed."""
    from dpm.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return run
