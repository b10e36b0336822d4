"""Correlatons on MSRC v2, trained on Train and Validation of Shotton's split. Run it again to resume.

python -m benchmarks.msrc MSRC_ObjCategImageDatabase_v2 MSRC_dataSplit_Shotton runs/msrc
"""

import argparse
import shutil
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path

import numpy as np

import dpm
from benchmarks.steps import metrics, step
from benchmarks.timing import print_table
from dpm.recognition.classifier import describe_with_copies
from dpm.recognition.regions import Scene
from dpm.runtime import quietly
from dpm.training.classifiers import Described
from dpm_kernels.tables import take

FIFTEEN = "building grass tree cow sheep sky aeroplane face car bicycle flower sign bird book chair".split()
VOCABULARIES: list[tuple[dict[str, object], list[dict[str, object]]]] = [
    ({}, [{}, {"features": "words"}, {"features": "correlatons"}, {"classifier": "gaussian"}]),
    ({"rings": "circular"}, [{}, {"features": "correlatons"}]),
    ({"words": 100}, [{}, {"features": "words"}]),
    ({"words": 600}, [{}, {"features": "words"}, {"merged_words": 150}, {"merged_words": 103}]),
]
"""Each is learned once, and serves the variants beside it."""


def variants(data: Path) -> Iterator[dict[str, object]]:
    """Without mirrored and rescaled copies, which would take six times as long."""
    train, test = (dpm.read_dataset(data, split, task="regions") for split in ("trainval", "test"))
    for vocabulary, own in VOCABULARIES:
        settings = dpm.CorrelatonSettings(mirror=False, scales=[], **vocabulary)  # type: ignore[arg-type]
        known = Described(train, settings, quietly)
        scenes = ((Scene.read(each), list(map(known.classes.index, each.labels))) for each in test.samples)
        asked, truth = describe_with_copies(known.method, scenes)
        for changes in own:
            method, accuracies = type(known.method)(replace(settings, **changes), known.method.vocabulary), {}  # type: ignore[arg-type]
            for classes in (FIFTEEN, known.classes):
                used, scored = (
                    np.isin(np.take(known.classes, each.label), classes) for each in (known.examples, truth)
                )
                learned = method.learn(
                    [*compress(known.descriptions, used)], take(known.examples, used), len(known.classes)
                )
                right = method.scores(learned, asked).argmax(1).cpu().numpy() == truth.label
                accuracies[f"{len(classes)} classes"] = 100 * float(right[scored].mean())
            yield {
                "settings": " ".join(f"`{name}={value}`" for name, value in (vocabulary | changes).items())
                or "no copies",
                **accuracies,
            }


def reproduce(images: Path, splits: Path, out: Path) -> None:
    for folder in ("Images", "GroundTruth"):
        shutil.copytree(images / folder, out / "data" / folder, dirs_exist_ok=True)
    data, accuracies = shutil.copytree(splits, out / "data", dirs_exist_ok=True), {}
    for count, options in ((15, [f"classes=[{','.join(FIFTEEN)}]"]), (21, [])):
        model = step("train", data, out / f"train-{count}", "model=correlatons", "split=trainval", *options)
        result = metrics(step("evaluate", data, out / f"test-{count}", f"weights={model}"))
        accuracies[f"{count} classes"] = 100 * result["accuracy"]
    print_table(chain([{"settings": "the defaults", **accuracies}], variants(data)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("images", "splits", "out"):
        parser.add_argument(name, type=Path)
    reproduce(**vars(parser.parse_args()))
