"""What holds for every model, image and backend."""

import logging
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dpm
import dpm_kernels
from backends import ALL, FAST, INTERPRETED, interpreter
from dpm.detection.scorer import Scorer
from dpm.features import pyramid
from dpm.training.cache import Cache
from dpm.training.star.design import Design
from dpm.training.star.layout import Layout
from dpm.training.star.learner import StarLearner
from dpm_kernels.tables import take
from helpers import QUICK, assert_same, photo, random_mixture

VARIED = [
    random_mixture(0, "plain", voting=0.1, max_covered=1.0, max_iou=0.3),
    random_mixture(1, "long", sizes=((3, 14),), parts=5, side=4, mirror=False),
    random_mixture(2, "rigid", sizes=((9, 4),), parts=0, margin=(1.0, 1.0)),
    random_mixture(3, "small", sizes=((5, 5),), extra_octave=True),
    random_mixture(4, "coarse", cell_size=12),
]


@pytest.mark.parametrize("runtime", FAST)
@pytest.mark.parametrize("mixture", VARIED, ids=lambda mixture: mixture.name)
def test_weights_times_features_is_the_score(runtime, mixture):
    ops, sizes = dpm_kernels.select(**runtime), tuple(template.size for template in mixture.templates)
    part_size = mixture.templates[0].part_size
    design = Design(sizes, 0, mixture.cell_size, mixture.extra_octave, mixture.part_count, part_size, mixture.mirror, 1)
    layout = Layout(design, sizes, torch.stack([template.anchors for template in mixture.templates]))
    weights = layout.weights(list(mixture.templates)).to(ops.device)
    learner = StarLearner("thing", None, None, weights, Cache(layout, 1, torch.float32, ops))
    scorer, images = Scorer([learner.mixture()], ops, 3), np.array([7, 3])
    pyramids = pyramid.build(
        [torch.from_numpy(photo(seed, (130, 110 + seed))) for seed in images], scorer.scales, ops, torch.float32
    )
    windows = take(
        scorer.above(scorer.everywhere(pyramids), torch.tensor([-9.0], device=ops.device)), slice(None, None, 13)
    )
    examples = learner.place(scorer, images, pyramids, windows)
    products = (learner.vectors(images, pyramids, examples) * weights[examples.component >> mixture.mirror]).sum(1)
    assert set(examples.component) == set(range(len(mixture.components)))
    torch.testing.assert_close(products, windows.score, rtol=0, atol=1e-4)


@pytest.mark.parametrize("runtime", FAST)
def test_an_image_does_not_depend_on_its_batch(runtime):
    detector = dpm.Detector(VARIED[:3], precision="float32", **runtime)
    images = [photo(0), photo(1, (90, 260)), photo(2, (5, 5)), photo(3, (201, 77))]
    for index, found in enumerate(detector(images, -1)):
        if index != 2:
            assert_same(found, detector(images[index], -1))


@pytest.mark.parametrize("runtime", FAST)
def test_a_class_does_not_depend_on_the_others(runtime):
    together = dpm.Detector(VARIED, precision="float32", **runtime)(photo(0), -1)
    for label, mixture in enumerate(VARIED):
        alone, own = (
            dpm.Detector([mixture], precision="float32", **runtime)(photo(0), -1),
            together[together.labels == label],
        )
        assert_same(own, alone)
        torch.testing.assert_close(own.parts[:, : mixture.part_count], alone.parts)
        assert own.parts[:, mixture.part_count :].isnan().all()


@pytest.mark.parametrize("runtime", ALL)
def test_every_backend_and_precision_gives_the_same_scores(runtime):
    image, options = photo(5, (70, 90)), {"levels_per_octave": 2}
    expected = dpm.Detector(VARIED[:1], device="cpu", backend="torch", **options)(image, -2)
    assert_same(dpm.Detector(VARIED[:1], precision="float32", **runtime, **options)(image, -2), expected)
    half = dpm.Detector(VARIED[:1], precision="half", **runtime, **options)(image, -2)
    assert half.scores[0].item() == pytest.approx(expected.scores[0].item(), abs=2e-2)


@pytest.mark.parametrize("runtime", FAST)
@pytest.mark.parametrize("size", [(250, 330), (41, 600)])
def test_memory_changes_nothing_even_when_the_image_is_tiled(runtime, size):
    options, image = {"precision": "float32", "levels_per_octave": 3, **runtime}, photo(6, size)
    whole, tiled = (dpm.Detector(VARIED, memory=memory, **options)(image, -0.9) for memory in ("8GB", "4MB"))
    assert_same(tiled, whole)
    torch.testing.assert_close(tiled.parts, whole.parts, equal_nan=True)


def test_large_levels_are_cut_up_without_a_seam(monkeypatch):
    detector = dpm.Detector(VARIED[:3], device="cpu")
    expected = detector(photo(0), -1)
    monkeypatch.setattr("dpm.detection.scorer._REGION_SIDE", 9)
    assert_same(detector(photo(0), -1), expected)


def test_a_stream_holds_only_a_few_images():
    detector, drawn = dpm.Detector(VARIED[2:3], device="cpu", memory="64MB"), 0

    def endless():
        nonlocal drawn
        while True:
            drawn += 1
            yield np.zeros((100, 100, 3), np.uint8)

    for done, _ in zip(range(600), detector.stream(endless())):
        assert drawn - done < 150


def test_no_global_state_changes(scenes):
    def state():
        in_new_thread = []
        thread = threading.Thread(target=lambda: in_new_thread.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        return (
            torch.get_num_threads(),
            in_new_thread,
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            torch.backends.cudnn.allow_tf32,
            torch.backends.cudnn.benchmark,
            torch.get_float32_matmul_precision(),
            torch.is_grad_enabled(),
            logging.root.level,
            list(logging.root.handlers),
            list(logging.getLogger("dpm").handlers),
        )

    before = state()
    dpm.evaluate(dpm.train(scenes, replace(QUICK, classes=["cart"]).using(model="rigid")), scenes)
    assert state() == before


def test_detection_needs_no_heavy_library(weights):
    absent = ["hydra", "omegaconf", "rich", "kornia", "pycocotools", "sklearn", "matplotlib", "torchvision", "yaml"]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
import dpm
assert "torch" not in sys.modules
import numpy
assert len(dpm.Detector.load({str(weights)!r})(numpy.zeros((200, 200, 3), "uint8"), threshold=-9))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Launches(TorchDispatchMode):
    """Counts what would reach a GPU: Triton kernels, torch ops other than views, and reads by the host."""

    SYNCHRONISING = ("nonzero", "_local_scalar_dense", "masked_select", "_unique2")

    def __init__(self, monkeypatch):
        from triton.runtime.interpreter import GridExecutor

        super().__init__()
        self.counts, self.paused = Counter(), False
        run, tolist = GridExecutor.__call__, torch.Tensor.tolist

        def counted_run(executor, *arguments, **constants):
            self.counts["launches"] += 1
            self.paused = True
            run(executor, *arguments, **constants)
            self.paused = False

        monkeypatch.setattr(GridExecutor, "__call__", counted_run)
        monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: self.counts.update(["waits"]) or tolist(tensor))

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.overloadpacket.__name__
        masks = (
            name.startswith("index")
            and isinstance(arguments[1], list)
            and any(each is not None and each.dtype == torch.bool for each in arguments[1])
        )
        if not self.paused and not function.is_view:
            self.counts["launches"] += 1
            self.counts["waits"] += masks or name in self.SYNCHRONISING
        return function(*arguments, **(keywords or {}))


@interpreter
def test_launches_do_not_grow_with_images_classes_or_levels(monkeypatch):
    def count(images, classes, levels):
        mixtures = [random_mixture(seed, str(seed), sizes=((4, 5),), parts=2, voting=0.1) for seed in range(classes)]
        detector = dpm.Detector(mixtures, levels_per_octave=levels, **INTERPRETED.values[0])
        batch = [photo(seed, (48, 52 + seed)) for seed in range(images)]
        detector(batch[0], -1.2)  # prepares the filters
        with monkeypatch.context() as patch, Launches(patch) as launches:
            assert all(map(len, detector(batch, -1.2)))
        return launches.counts

    least = count(1, 1, 2)
    assert least["waits"] == 4
    assert count(3, 1, 2) == count(1, 4, 2) == count(1, 1, 4) == least
