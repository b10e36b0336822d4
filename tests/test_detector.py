"""The Python interface of detection, and the model file."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import dpm
from dpm import storage
from dpm.runtime import in_batches
from helpers import assert_same, photo, random_mixture

VERSION_1 = Path(__file__).with_name("data") / "version1.safetensors"


@pytest.fixture(scope="module")
def detector():
    return dpm.Detector(
        [random_mixture(0, "a", threshold=-0.9), random_mixture(1, "b", parts=1, threshold=-1.0)], device="cpu"
    )


def test_results(detector):
    found = detector(photo(0))
    count = len(found)
    assert set(found.labels.tolist()) == {0, 1}
    assert (found.boxes.shape, found.parts.shape, found.keypoints) == ((count, 4), (count, 3, 4), None)
    assert found.scores.tolist() == sorted(found.scores.tolist(), reverse=True)
    assert (found.scores > torch.tensor([-0.9, -1.0])[found.labels]).all()
    assert ((found.boxes >= 0) & (found.boxes <= torch.tensor([240, 180, 240, 180]))).all()
    torch.testing.assert_close(found.confidences, torch.sigmoid(3 * (found.scores + 0.3)))
    assert len(found[0]) == 1
    assert detector([]) == []
    assert set(detector(photo(0), {"a": 9}).labels.tolist()) == {1}


def test_every_kind_of_input_gives_the_same_detections(detector, tmp_path):
    pixels = photo(0)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    read_only, tensor = pixels.copy(), torch.from_numpy(pixels).permute(2, 0, 1)
    read_only.flags.writeable = False
    forms = [
        tmp_path / "a.png", str(tmp_path / "a.png"), Image.fromarray(pixels), read_only, pixels / 255, tensor,
        (tensor / 255).requires_grad_(), np.asfortranarray(pixels), pixels[::-1].copy()[::-1],
        np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)]),
    ]  # fmt: skip
    for found in [*detector(forms), *detector(tensor[None]), *detector(pixels[None])]:
        assert_same(found, detector(pixels))
    grey = pixels[..., 0]
    for found in detector([grey, grey[..., None], torch.from_numpy(grey), Image.fromarray(grey)]):
        assert_same(found, detector(np.dstack([grey] * 3)))


@pytest.mark.cuda
def test_images_on_either_device(detector):
    tensor, on_gpu = torch.from_numpy(photo(0)).permute(2, 0, 1), dpm.Detector(detector.mixtures, device="cuda")
    assert_same(detector(tensor.cuda()), detector(tensor))
    assert_same(*on_gpu([tensor, tensor.cuda()]), tolerance=2e-2)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (photo(0).astype(np.float32), "0..1"),
        (photo(0).astype(np.int64), "ambiguous"),
        (np.full((9, 9, 3), np.nan), "0..1"),
        (photo(0).transpose(2, 0, 1), "height, width, channels"),
        (torch.from_numpy(photo(0)), "channels, height, width"),
        (np.zeros((0, 5, 3), np.uint8), "not .0, 5, 3."),
        (None, "NoneType"),
        ("missing.jpg", "missing.jpg: No such file"),
    ],
)
def test_ambiguous_input_is_refused(detector, image, cause):
    with pytest.raises(dpm.InputError, match=cause):
        detector(image)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("size", [(1, 1), (2, 300), (19, 19), (28, 31)])
def test_an_image_smaller_than_every_template_has_no_detections(detector, backend, size):
    found = dpm.Detector(detector.mixtures, device="cpu", backend=backend)(photo(0, size), threshold=-99)
    assert (found.boxes.shape, found.parts.shape) == ((0, 4), (0, 3, 4))


def test_size_limits_skip_levels_and_keep_what_lies_between_them(weights, scenes):
    image, everything = scenes / "JPEGImages/0030.jpg", dpm.load(weights)
    assert_same(dpm.load(weights, min_size=70, max_size=140)(image), everything(image))
    assert not len(dpm.load(weights, max_size=20)(image, -9))
    assert not len(dpm.load(weights, min_size=5000)(image, -9))
    large = dpm.load(weights, min_size=100, device="cpu")
    found = large(image, -9)
    assert (found.boxes[:, 2:] - found.boxes[:, :2]).amax(1).min() >= 100
    large = dpm.load(weights, min_size=300)
    assert large._pipeline.working_bytes(torch.zeros(900, 900, 3)) < everything._pipeline.working_bytes(
        torch.zeros(900, 900, 3)
    )


def test_saving_and_joining(detector, tmp_path):
    for name in detector.classes:
        detector.select([name]).save(tmp_path / f"{name}.safetensors")
    for source in (tmp_path, sorted(tmp_path.iterdir())):
        assert dpm.load(source, device="cpu").fingerprint() == detector.fingerprint()
    assert_same(pickle.loads(pickle.dumps(detector))(photo(0)), detector(photo(0)))
    with pytest.raises(dpm.InputError, match="more than one model is named a"):
        dpm.load([tmp_path, tmp_path / "a.safetensors"])


def test_a_file_of_format_version_1_opens_whole(tmp_path):
    detector = dpm.load(VERSION_1, device="cpu")
    [mixture] = detector.mixtures
    settings = (
        mixture.name,
        mixture.margin,
        mixture.max_covered,
        mixture.max_iou,
        mixture.threshold,
        mixture.calibration,
    )
    assert settings == ("old", (0.5, 0.25), 0.6, 0.4, -1.0, (2.0, 1.0))
    rows, columns = np.mgrid[:64, :80]
    found = detector((rows * columns % 251).astype(np.uint8), threshold=-9)
    expected = json.loads(VERSION_1.with_suffix(".json").read_text())
    np.testing.assert_allclose([found.scores[0], *found.boxes[0]], expected, atol=0.02)


def test_files_that_are_no_model(detector, tmp_path):
    detector.save(tmp_path / "good")
    description, tensors = storage.read(tmp_path / "good", "detector")
    (tmp_path / "cut").write_bytes((tmp_path / "good").read_bytes()[:-9])
    (tmp_path / "zeroed").write_bytes((tmp_path / "good").read_bytes()[:-900] + bytes(900))
    (tmp_path / "text.mat").write_text("hello")
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "foreign")
    storage.write(tmp_path / "future", "detector", description | {"format_version": 99}, tensors)
    storage.write(tmp_path / "nan", "detector", description, tensors | {"0.0.bias": torch.full((2,), torch.nan)})
    storage.write(tmp_path / "anchors", "detector", description, tensors | {"0.0.anchors": torch.full((3, 2), 10**9)})
    storage.write(tmp_path / "huge", "detector", description, tensors | {"0.0.root": torch.zeros(200, 9, 32)})
    causes = {
        "zeroed": "checksum",
        "cut": "not a torchdpm model",
        "text.mat": "not a voc-release5 model",
        "foreign": "not a torchdpm model",
        "future": "version 99",
        "nan": "not finite",
        "anchors": "outside its root",
        "huge": "1 to 128",
        "absent": "no such model",
    }
    for name, cause in causes.items():
        with pytest.raises(dpm.InputError, match=f"{name}.*{cause}"):
            dpm.load(tmp_path / name)


def test_running_out_of_gpu_memory_shrinks_the_batch():
    def work(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return batch

    done = list(in_batches(work, range(30), lambda item: 1, budget=13))
    assert [item for batch in done for item in batch] == list(range(30))
    assert len(done) == 10
