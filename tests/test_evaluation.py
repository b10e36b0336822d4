"""Average precision, and detections read from files."""

import json
import tarfile
from fractions import Fraction

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import dpm
from dpm.evaluation.precision import Guesses, match, truth_of
from dpm.evaluation.saved import Saved, write_devkit


def random_case(seed):
    random = np.random.default_rng(seed)

    def boxes(count):
        corner = random.integers(0, 40, (count, 2))
        return np.hstack([corner, corner + random.integers(20, 60, (count, 2))]).astype(float)

    samples = [
        dpm.Sample(f"{index}.jpg", boxes(n), ["a"] * n, random.random(n) < 0.2)
        for index, n in enumerate(random.integers(0, 5, 8))
    ]
    return samples, Guesses(random.integers(0, 8, 70), boxes(70), random.random(70).round(6))


def devkit(samples, guesses):
    """Recall and precision after each detection, with boxes counted from 1 and +1 on sides."""
    taken, hits, points = set(), [], []
    objects = sum((~sample.difficult).sum() for sample in samples)
    for row in np.argsort(-guesses.score):
        sample, box = samples[guesses.image[row]], guesses.box[row] + [1, 1, 0, 0]
        overlaps = [0.0]
        for other in sample.boxes + [1, 1, 0, 0]:
            shared = np.prod(np.maximum(np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2]) + 1, 0))
            overlaps.append(shared / (np.prod(box[2:] - box[:2] + 1) + np.prod(other[2:] - other[:2] + 1) - shared))
        best = (guesses.image[row], np.argmax(overlaps) - 1)
        if max(overlaps) >= 0.5 and sample.difficult[best[1]]:
            continue
        hits.append(max(overlaps) >= 0.5 and best not in taken)
        taken |= {best} if hits[-1] else set()
        points.append((Fraction(int(sum(hits)), int(objects)), sum(hits) / len(hits)))
    return points, objects


@pytest.mark.parametrize("seed", range(25))
def test_ap_follows_the_devkit(seed):
    samples, guesses = random_case(seed)
    points, objects = devkit(samples, guesses)

    def best(recall):
        return max((precision for reached, precision in points if reached >= recall), default=0)

    curve = match(guesses, truth_of(samples, ["a"])["a"])
    assert curve.eleven_point() == pytest.approx(np.mean([best(Fraction(step, 10)) for step in range(11)]))
    assert curve.area() == pytest.approx(np.mean([best(Fraction(hit + 1, int(objects))) for hit in range(objects)]))


def test_detections_inside_a_crowd_do_not_count():
    sample = dpm.Sample("a.jpg", [[0, 0, 10, 10], [50, 0, 200, 100]], ["a", "a"], crowd=[False, True])
    guesses = Guesses(
        np.zeros(3, int), np.array([[60.0, 5, 70, 15], [80, 5, 90, 15], [0, 0, 10, 10]]), np.array([3.0, 2, 1])
    )
    assert match(guesses, truth_of([sample], ["a"])["a"]).area() == 1


@pytest.mark.parametrize("seed", range(3))
def test_coco_equals_pycocotools(seed, tmp_path):
    samples, guesses = random_case(seed)

    def entry(image, box, **more):
        return {"image_id": int(image), "category_id": 4, "bbox": [*box[:2], *(box[2:] - box[:2])], **more}

    truth = [
        entry(index, box, iscrowd=int(crowd), area=700 * index + 1)
        for index, s in enumerate(samples)
        for box, crowd in zip(s.boxes, s.difficult)
    ]
    found = [entry(image, box, score=score) for image, box, score in zip(*guesses)]
    images = [{"id": index, "file_name": sample.path.name} for index, sample in enumerate(samples)]
    (tmp_path / "data").mkdir()
    for name, annotations in (("data/truth", truth), ("found", found)):
        numbered = [{"id": number, **each} for number, each in enumerate(annotations, 1)]
        document = {"info": {}, "images": images, "categories": [{"id": 4, "name": "a"}], "annotations": numbered}
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    reference = COCO(tmp_path / "data/truth.json")
    expected = COCOeval(reference, reference.loadRes(found), "bbox")
    for step in (expected.evaluate, expected.accumulate, expected.summarize):
        step()
    result = dpm.evaluate(tmp_path / "found.json", tmp_path / "data", metric="coco")
    assert result.map == pytest.approx(expected.stats[0])
    assert [-1 if value is None else value for value in result.summary.values()] == pytest.approx(expected.stats)


def test_devkit_files_keep_awkward_names(tmp_path):
    samples = [dpm.Sample(name) for name in ("x/a b.jpg", "y/a b.jpg", "y/a b.png", "y/c.d.jpg")]
    guesses = Guesses(np.arange(4), np.tile([1.0, 2, 30, 40], (4, 1)), np.arange(4.0))
    write_devkit(tmp_path / "out", {"../traffic_light 1": guesses}, samples, "my_split")
    [(name, table)] = Saved.read(tmp_path / "out").tables(samples).items()
    read = Guesses.of(table)
    assert name == "../traffic_light 1"
    assert all(map(np.array_equal, read, guesses))


def test_saved_detections_of_other_images_are_refused(tmp_path):
    (tmp_path / "comp3_det_test_a.txt").write_text("other 1 1 1 5 5\n")
    with pytest.raises(dpm.InputError, match="none of the images"):
        Saved.read(tmp_path).tables([dpm.Sample("a.jpg")])


@pytest.mark.parametrize("metric", ["voc07", "voc12", "coco"])
def test_no_detections_is_ap_0(metric, scenes, tmp_path):
    (tmp_path / "comp3_det_test_cart.txt").touch()
    assert dpm.evaluate(tmp_path, scenes, metric=metric).ap == {"cart": 0}


def test_reference_scores(shared, tmp_path):
    with tarfile.open(shared / "voc-scoring/test-annotations.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((shared / "voc-scoring/expected_ap.json").read_text())
    assert dpm.evaluate(shared / "voc-scoring", tmp_path / "VOC2007").ap == pytest.approx(expected, abs=1e-5)


def test_released_models_on_the_sample(shared):
    sample, expected = shared / "voc2007-sample", {"bicycle": 0.6154, "car": 0.5705}
    assert dpm.evaluate(sample / "release5-results", sample).ap == pytest.approx(expected, abs=1e-4)
    detector = dpm.load([shared / f"release5/models/{name}_final.mat" for name in expected])
    assert dpm.evaluate(detector, sample).ap == pytest.approx(expected, abs=0.02)
