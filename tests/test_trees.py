"""Trees of parts: exact matching, training, scoring and the commands."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import dpm
from backends import ALL, FAST
from dpm.data.scenes import write_poses
from dpm.pose.scorer import TreeScorer
from dpm.training.plan import make_plan

QUICK = dpm.TreeSettings(span=14, part_size=4, rotations=[], device="cpu")


@pytest.fixture(scope="module")
def poses(tmp_path_factory):
    return write_poses(tmp_path_factory.mktemp("poses"), train=24, test=10)


@pytest.fixture(scope="module")
def tree(poses, tmp_path_factory):
    out = tmp_path_factory.mktemp("tree")
    dpm.train(poses, QUICK, out=str(out))
    return out / "model.safetensors"


def edited(poses, change, split="train"):
    shutil.copytree(poses, "data", dirs_exist_ok=True)
    path = Path("data", split, "keypoints.json")
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
    return "data"


@pytest.mark.parametrize("runtime", ALL)
@pytest.mark.parametrize("seed", range(4))
def test_the_best_placement_is_that_of_exhaustive_search(runtime, seed):
    random = np.random.default_rng(seed)
    parts, types, rows, columns = 4, 1 + seed % 2, 2, 3
    order = random.permutation(parts)
    parents = np.full(parts, -1)
    parents[order[1:]] = order[random.integers(np.arange(1, parts))]
    scores, bias = random.normal(size=(parts, types, rows, columns)), random.normal(size=(parts, types, types))
    stiffness, rest = random.uniform(0.05, 1, (parts, types, 2)), random.normal(size=(parts, types, 2))

    states = np.array(list(product(np.ndindex(types, rows, columns), repeat=parts)))
    kind, place, part = states[..., 0], states[..., 1:], np.arange(parts)
    springs = (stiffness[part, kind] * (place - place[:, parents] - rest[part, kind]) ** 2).sum(2) * (parents >= 0)
    pairs = bias[part, kind, kind[:, parents] * (parents >= 0)]
    total = (scores[part, kind, place[..., 0], place[..., 1]] + pairs - springs).sum(1)

    best = dpm.match_tree(scores, parents, stiffness, rest, bias, **runtime)
    assert best.scores.item() == pytest.approx(total.max(), abs=1e-4)
    assert (best.positions[0].tolist(), best.types[0].tolist()) == (
        place[total.argmax()].tolist(),
        kind[total.argmax()].tolist(),
    )


@pytest.mark.parametrize("runtime", FAST)
def test_the_distance_transform_has_no_bound(runtime):
    random = np.random.default_rng(0)
    levels = [torch.from_numpy(random.normal(size=(2, *size))) for size in ((5, 150), (90, 4), (1, 1))]
    stiffness, rest = np.array([[1e-3, 1e-4], [0.3, 0.05]]), np.array([3.5, -40])
    for level, values, sources in zip(levels, *dpm.distance_transform(levels, stiffness, rest, **runtime)):
        places = np.array(list(np.ndindex(level.shape[1:])))
        offers = level.flatten(1).numpy()[:, None] - np.moveaxis(
            (places - places[:, None] - rest) ** 2 @ stiffness.T, 2, 0
        )
        np.testing.assert_allclose(values.flatten(1).cpu(), offers.max(2), atol=1e-3)
        assert sources.flatten(1, 2).tolist() == places[offers.argmax(2)].tolist()


def test_several_instances():
    scores = torch.full((2, 20, 30), -5.0)
    scores[0, 4, 5], scores[1, 7, 5], scores[0, 12, 22], scores[1, 16, 22] = 1, 1, 2, 2
    found = dpm.match_tree(scores, [-1, 0], 0.5, [3, 0], count=2)
    assert (found.positions.tolist(), found.scores.tolist()) == ([[[12, 22], [16, 22]], [[4, 5], [7, 5]]], [3.5, 2])
    with pytest.raises(dpm.InputError, match="one tree"):
        dpm.match_tree(scores, [1, 0], 0.5)


@pytest.mark.parametrize("runtime", FAST)
def test_weights_times_features_is_the_score(poses, runtime):
    settings = dpm.TreeSettings(span=14, types=3, precision="float32", **runtime)
    plan = make_plan(dpm.read_dataset(poses, "train", task="keypoints"), settings, lambda *news: None)
    [course] = plan.courses
    course.grow("roots", plan.images, settings.mining, 0)
    [learner] = course.learners
    noise = torch.randn(learner.weights.shape, generator=torch.Generator().manual_seed(0))
    learner.weights = (0.02 * noise).maximum(learner.layout.lower_bounds()).to(learner.weights.device)
    scorer = TreeScorer(learner.tree(), plan.images.ops, 3)

    def cache(batch, pyramids):
        found = scorer.above(scorer.search(pyramids), -torch.inf)
        examples = learner.examples(batch, found)
        learner.add(examples, learner.vectors(batch, pyramids, examples))
        return found.score

    scores = torch.cat(list(plan.images.scan(np.arange(2), scorer, cache)))
    problem = learner.cache.problem()
    assert len(scores) > 50
    torch.testing.assert_close(problem.scores(learner.weights, problem.terms), scores, atol=1e-4, rtol=0)


def test_the_commands(cli, poses, tree):
    assert cli("evaluate", f"data={poses}", f"weights={tree}")[0] == 0
    direct = json.loads(Path("runs/evaluate/metrics.json").read_text())
    assert min(direct["pck"], direct["pcp"]) > 0.8
    assert direct["keypoint_ap"] > 0.5

    assert cli("detect", f"source={poses}/test", f"weights={tree}", "threshold=-1.5")[0] == 0
    coco = COCO("runs/detect/detections.json")
    assert {len(each["keypoints"]) for each in coco.anns.values()} == {21}
    saved = dpm.evaluate("runs/detect/detections.json", poses)
    assert (saved.pcp, saved.pck) == pytest.approx((direct["pcp"], direct["pck"]))
    assert cli("show", f"weights={tree}", f"source={poses}/test/0000.jpg")[0] == 0
    assert len(list(Path("runs/show").glob("*.png"))) == 2


def test_poses_do_not_depend_on_the_batch_or_on_memory(poses, tree):
    paths = sorted(poses.glob("test/*.jpg"))[:3]
    together, alone = dpm.load(tree)(paths, -1.2)[2], dpm.load(tree, memory="2MB")(paths[2], -1.2)
    assert len(alone) > 0
    torch.testing.assert_close(together.keypoints, alone.keypoints)
    assert dpm.load(tree)(np.zeros((3, 3), np.uint8)).keypoints.shape == (0, 7, 2)


@pytest.mark.parametrize("runtime", ALL)
def test_every_backend_finds_the_same_poses(poses, tree, runtime):
    image, options = (
        Image.open(poses / "test/0000.jpg").resize((48, 36)),
        {"levels_per_octave": 1, "precision": "float32"},
    )
    [found, none], expected = (
        dpm.load(tree, **options, **runtime)([image, image.resize((2, 2))], -99),
        dpm.load(tree, **options, device="cpu")(image, -99),
    )
    assert (len(expected) > 0, len(none)) == (True, 0)
    torch.testing.assert_close(found.scores.cpu(), expected.scores, atol=2e-2, rtol=0)
    torch.testing.assert_close(found.keypoints.cpu(), expected.keypoints)


def test_a_stopped_training_resumes_to_the_same_tree(poses, tree, tmp_path):
    def stop(description, done, total):
        if description.startswith("labelled") and "objective" in description:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dpm.train(poses, QUICK, out=str(tmp_path), progress=stop)
    assert dpm.train(poses, QUICK, out=str(tmp_path)).fingerprint() == dpm.load(tree, device="cpu").fingerprint()


@pytest.mark.parametrize("skeleton", [[], [[1, 2], [2, 3], [2, 4], [3, 5], [2, 6], [3, 7], [4, 6], [5, 7]]])
def test_a_learned_tree_and_unlabelled_joints(cli, poses, skeleton):
    def change(document):
        document["categories"][0]["skeleton"] = skeleton
        for index, each in enumerate(document["annotations"]):
            each["keypoints"][3 * (index % 7) : 3 * (index % 7) + 3] = [0, 0, 0]
            each["keypoints"][3 * ((index + 1) % 7) + 2] = 1

    assert dpm.evaluate(dpm.train(edited(poses, change), QUICK), "data").pck > 0.8


def test_scoring_by_hand(cli, poses):
    def guess(document):
        first, *rest = document["annotations"]
        first["keypoints"][0] += 1000  # one head is wrong, which costs one limb
        rest[0]["bbox"][0] += 1000  # and one figure is missed
        decoy = rest[1] | {"keypoints": [0] * 21, "score": 0}
        document["annotations"] = [decoy, *(each | {"score": 1} for each in (first, *rest))]

    result = dpm.evaluate(Path(edited(poses, guess, "test"), "test/keypoints.json"), poses)
    count = result.objects["figure"]
    assert (result.pcp, result.pck) == pytest.approx((1 - 7 / (6 * count), 1 - 8 / (7 * count)))
    legs = dpm.evaluate("data/test/keypoints.json", poses, limbs=["hip:left_foot+right_foot"], reference="neck:hip")
    assert legs.pcp == pytest.approx(1 - 1 / count)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda own: own["categories"][0]["skeleton"].append([2, 9]), "names joint 9"),
        (lambda own: [each["keypoints"].pop() for each in own["annotations"]], "20 numbers in keypoints"),
        (lambda own: [each["keypoints"].__setitem__(2, 0) for each in own["annotations"]], "head is never labelled"),
    ],
)
def test_mistakes_are_named(cli, poses, change, cause):
    status, text = cli("train", "model=tree", f"data={edited(poses, change)}")
    assert (status, cause in text) == (2, True), text
