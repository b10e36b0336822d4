"""Running a detector over a data set, down to its floors."""

import base64
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from dpm import team
from dpm.data.dataset import Dataset, Floats
from dpm.errors import require
from dpm.journal import Journal
from dpm.models.detector import Detector
from dpm.runtime import Progress


def detect_all(
    detector: Detector, dataset: Dataset, progress: Progress, folder: Path | None = None
) -> tuple[Dataset, dict[str, Floats]]:
    """The readable part of the data set, and each class's rows of image, score, box and any joints' x and y.

    With a `folder`, a stopped run resumes.
    """
    require(folder or team.size() == 1, "several workers need out=, a folder that they all see")
    paths = {f"{index} {sample.path}": sample.path for index, sample in enumerate(dataset.samples)}
    joints = [len(detector.skeletons[name].joints) if detector.skeletons else 0 for name in detector.classes]
    with ExitStack() as stack:
        journal = Journal(folder or Path(stack.enter_context(TemporaryDirectory())), detector.fingerprint(), paths)
        stream = detector.stream_files(journal.remaining, paths.__getitem__, detector.floors)
        for done, (name, _, found) in enumerate(stream, 1):
            points = [] if found.keypoints is None else [found.keypoints[:, : max(joints)].flatten(1)]
            rows = torch.column_stack([found.labels, found.scores, found.boxes, *points]).cpu().numpy()
            journal.add(name, base64.b64encode(rows.astype("<f4").tobytes()).decode())
            progress("Detecting", done, len(journal.remaining))
        journal.join()
        results = {name: np.frombuffer(base64.b64decode(text), "<f4") for name, text in journal.results()}
        journal.discard()
    require(results, "no image of the data set could be read")
    table = np.concatenate(list(results.values()), dtype=np.float64).reshape(-1, 6 + 2 * max(joints))
    label = table[:, 0].copy()
    table[:, 0] = np.repeat(np.arange(len(results)), [len(rows) // table.shape[1] for rows in results.values()])
    readable = [sample for name, sample in zip(paths, dataset.samples) if name in results]
    tables = {name: table[label == index, : 6 + 2 * joints[index]] for index, name in enumerate(detector.classes)}
    return replace(dataset, samples=readable), tables
