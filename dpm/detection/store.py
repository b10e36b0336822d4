"""Mixtures as JSON and tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from torch import Tensor

from dpm import storage
from dpm.detection.model import Mixture, Template

_SETTINGS = [field.name for field in fields(Mixture) if field.name not in ("templates", "box_predictor")]


def pack(mixtures: Sequence[Mixture]) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
    classes, tensors = [], {}
    for label, mixture in enumerate(mixtures):
        classes.append({name: getattr(mixture, name) for name in _SETTINGS} | {"templates": len(mixture.templates)})
        if mixture.box_predictor is not None:
            tensors[f"{label}.box_predictor"] = mixture.box_predictor
        for index, template in enumerate(mixture.templates):
            for name, tensor in vars(template).items():
                tensors[f"{label}.{index}.{name}"] = tensor
    return classes, tensors


def unpack(classes: Sequence[Mapping[str, Any]], tensors: Mapping[str, Tensor]) -> list[Mixture]:
    def tensor(key: str) -> Tensor:
        return tensors[key].long() if key.endswith("anchors") else tensors[key].float()

    def mixture(label: int, stored: Mapping[str, Any]) -> Mixture:
        templates = tuple(
            Template(*(tensor(f"{label}.{index}.{field.name}") for field in fields(Template)))
            for index in range(stored["templates"])
        )
        settings = storage.with_tuples(stored, _SETTINGS)
        predictor = f"{label}.box_predictor"
        return Mixture(
            templates=templates, box_predictor=tensor(predictor) if predictor in tensors else None, **settings
        )

    return [mixture(label, stored) for label, stored in enumerate(classes)]
