"""Small models and images, and what it means for two sets of detections to be the same."""

import numpy as np
import torch
from PIL import ExifTags, Image

import dpm
from dpm.data.scenes import scene
from dpm.detection.model import Mixture, Template

QUICK = dpm.TrainSettings(
    recipe=dpm.Recipe(
        stages={
            "warped": dpm.Stage(model="separate", positives="warped", negatives="random", images=16),
            "mixture": dpm.Stage(model="roots", images=16),
            "parts": dpm.Stage(images=32, relabelings=2),
        }
    ),
    mining=dpm.Mining(cache_examples=1500, per_image=40),
)


def random_mixture(seed, name="thing", sizes=((4, 7), (8, 5)), parts=3, side=6, **settings):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    def template(size):
        anchors = [torch.randint(2 * cells - side + 1, (parts,), generator=generator) for cells in size]
        springs = torch.stack([0.002 + 0.01 * normal(parts, 2).abs(), 0.01 * normal(parts, 2)], -1)
        root, filters = 0.03 * normal(*size, 32), 0.03 * normal(parts, side, side, 32)
        root, filters = root - root.mean((0, 1)), filters - filters.mean((1, 2), keepdim=True)
        return Template(root + 0.002, filters + 0.001, torch.stack(anchors, 1), springs, 0.05 * normal(2) - 1.3)

    components = len(sizes) * (2 if settings.get("mirror", True) else 1)
    predictor = 0.02 * normal(components, 2 * parts + 3, 4)
    return Mixture(name, tuple(map(template, sizes)), box_predictor=predictor, **settings)


def photo(seed, size=None):
    """(height, width, 3) uint8, with enough noise that no two windows tie."""
    random = np.random.default_rng(seed)
    image = scene(random)[0]
    pixels = np.asarray(image.resize(size[::-1]) if size else image)
    return (0.9 * pixels + random.integers(0, 25, pixels.shape)).astype(np.uint8)


def assert_same(found, expected, tolerance=1e-3):
    assert len(expected) > 0
    assert len(found) == len(expected)
    torch.testing.assert_close(found.scores.cpu(), expected.scores.cpu(), rtol=0, atol=tolerance)
    torch.testing.assert_close(found.boxes.cpu(), expected.boxes.cpu(), rtol=0, atol=0.02)
    assert found.components.tolist() == expected.components.tolist()


def save_turned(upright, path, orientation):
    """Store pixels as a camera would that was held in that EXIF orientation. Returns the stored image."""
    undo = [
        None,
        "FLIP_LEFT_RIGHT",
        "ROTATE_180",
        "FLIP_TOP_BOTTOM",
        "TRANSPOSE",
        "ROTATE_90",
        "TRANSVERSE",
        "ROTATE_270",
    ]
    image, exif = Image.fromarray(upright), Image.Exif()
    image = image.transpose(Image.Transpose[undo[orientation - 1]]) if orientation > 1 else image
    exif[ExifTags.Base.Orientation] = orientation
    faithful = {".jpg": {"quality": 100, "subsampling": 0}, ".webp": {"lossless": True}}
    image.save(path, exif=exif, **faithful.get(path.suffix, {}))
    return image
