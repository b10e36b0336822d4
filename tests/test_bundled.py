"""The models that ship in the wheel."""

from matplotlib.cbook import get_sample_data

import dpm
from dpm.models.files import BUNDLED

PHOTO = get_sample_data("grace_hopper.jpg", asfileobj=False)


def test_voc2007_finds_the_person_with_and_without_context():
    for context in (False, True):
        detector = dpm.load("voc2007", context=context)
        assert len(detector.classes) == 20
        assert detector.classes[detector(PHOTO).labels[0]] == "person"
    assert (BUNDLED / "voc2007.safetensors").stat().st_size < 5e6


def test_voc2007_on_the_sample(shared):
    assert dpm.evaluate(dpm.load("voc2007", classes=["bicycle", "car"]), shared / "voc2007-sample").map > 0.55


def test_pedestrian(shared):
    found = dpm.load("pedestrian")(shared / "release5/golden/000061.png")
    assert len(found) > 0
    assert found.parts.shape[1] == 0
