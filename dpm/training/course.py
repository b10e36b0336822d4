"""One class on its way through the recipe, and the checkpoint that holds it."""

import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpm import storage
from dpm.detection import store
from dpm.detection.model import Mixture
from dpm.evaluation.precision import Truth
from dpm.runtime import parse_bytes
from dpm.training.cache import Cache, Examples
from dpm.training.design import Design, aspect_groups
from dpm.training.images import TrainingImages
from dpm.training.initialise import add_parts
from dpm.training.layout import Layout
from dpm.training.learner import Learner, Position
from dpm.training.settings import Mining
from dpm.viz.report import ClassReport
from dpm_kernels.tables import Ints

_KIND = "checkpoint"


@dataclass(eq=False)
class Course:
    name: str
    truth: Truth
    boxes: Ints
    """The labelled boxes to learn from."""
    design: Design
    holds_out: bool
    cache_bytes: int
    report: ClassReport
    model: str = ""
    """The learners' form, as `Stage.model` names it."""
    learners: list[Learner] = field(default_factory=list)
    fitted: dict[str, Any] | None = None
    """What the held-out images decided, and the norm that the weights had then."""
    result: Mixture | None = None

    def layout(self, templates: slice = slice(None), parts: int = 0) -> Layout:
        sizes = self.design.sizes[templates]
        return Layout(self.design, sizes, torch.zeros(len(sizes), parts, 2, dtype=torch.long))

    def full_cache_bytes(self, mining: Mining, dtype: torch.dtype) -> int:
        row = self.layout(parts=self.design.parts).length * dtype.itemsize
        return min(self._rows(len(self.boxes), mining) * row, parse_bytes(mining.cache_memory))

    def _rows(self, boxes: int, mining: Mining) -> int:
        return boxes + max(mining.cache_examples, mining.cache_per_positive * boxes << self.design.mirror)

    def grow(self, model: str, images: TrainingImages, mining: Mining, seed: int) -> None:
        """Change the learners' form, keeping what they have learned and emptying their caches."""
        model = "roots" if model == "parts" and not self.design.parts else model
        if model == self.model:
            return
        templates = [template for learner in self.learners for template in learner.mixture().templates]
        layouts = self._layouts(model)
        if model == "parts":
            random = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
            templates = [add_parts(template, self.design, random) for template in templates]
            layouts = [replace(layouts[0], anchors=torch.stack([template.anchors for template in templates]))]
        weights = [
            each.weights(templates) if templates else torch.zeros(len(each.sizes), each.length) for each in layouts
        ]
        self._enrol(model, layouts, weights, images, mining)

    def _layouts(self, model: str) -> list[Layout]:
        if model == "separate":
            return [self.layout(slice(index, index + 1)) for index in range(len(self.design.sizes))]
        return [self.layout()]

    def _enrol(
        self, model: str, layouts: list[Layout], weights: list[Tensor], images: TrainingImages, mining: Mining
    ) -> None:
        self.model, self.learners = model, []
        for layout, own, group in zip(layouts, weights, aspect_groups(self.truth.box[self.boxes], len(layouts))):
            fitting = self.cache_bytes * len(group) // len(self.boxes) // (layout.length * images.dtype.itemsize)
            cache = Cache(layout, min(self._rows(len(group), mining), fitting), images.dtype, images.ops)
            self.learners.append(
                Learner(self.name, self.truth, np.sort(self.boxes[group]), own.to(images.ops.device), cache)
            )

    def save(self, path: Path) -> None:
        classes, tensors = store.pack([self.result] if self.result else [])
        for index, learner in enumerate(self.learners):
            own = {"weights": learner.weights, "anchors": learner.layout.anchors}
            own |= {name: torch.from_numpy(column).int() for name, column in learner.cache.examples._asdict().items()}
            tensors |= {f"learner{index}.{name}": tensor for name, tensor in own.items()}
        positions = [asdict(learner.position) for learner in self.learners]
        description = {
            "model": self.model,
            "positions": positions,
            "fitted": self.fitted,
            "report": asdict(self.report),
        }
        storage.write(path, _KIND, description | {"classes": classes}, tensors)

    def load(self, path: Path, images: TrainingImages, mining: Mining) -> None:
        """Restore all but the cached vectors, which have rows reserved and must be computed again."""
        description, tensors = storage.read(path, _KIND)
        self.report, self.fitted = ClassReport(**description["report"]), description["fitted"]
        if description["classes"]:
            [self.result] = store.unpack(description["classes"], tensors)
            return
        blank = self._layouts(description["model"])
        layouts = [replace(layout, anchors=tensors[f"learner{index}.anchors"]) for index, layout in enumerate(blank)]
        self._enrol(
            description["model"], layouts, [tensors[f"learner{i}.weights"] for i in range(len(blank))], images, mining
        )
        for index, (learner, position) in enumerate(zip(self.learners, description["positions"])):
            learner.position = Position(**position)
            learner.cache.reserve(
                Examples(*(tensors[f"learner{index}.{name}"].long().numpy() for name in Examples._fields))
            )
