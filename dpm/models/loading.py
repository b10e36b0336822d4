"""Opening a model of any kind."""

from collections.abc import Iterable
from typing import Any

from dpm import storage
from dpm.errors import require
from dpm.files import StrPath
from dpm.models.detector import Detector
from dpm.models.files import kind_of, model_files
from dpm.recognition.classifier import METHODS, Classifier
from dpm.runtime import Runtime


def load(source: StrPath | Iterable[StrPath], **options: Any) -> Any:
    """A `Detector`, as `Detector.load` gives it, or a `Classifier`, which takes `device`, `backend` and `memory`."""
    paths = model_files(source)
    if all(kind_of(path) not in METHODS for path in paths):
        return Detector.load(paths, **options)
    require(len(paths) == 1, "a classifier cannot be joined with other models")
    for name in options.keys() - vars(Runtime()).keys():
        require(False, f"{paths[0]} holds a classifier, which has no option {name}")
    runtime = Runtime(**options)
    runtime.ops()  # a wrong option is not the file's fault
    description, tensors = storage.read(paths[0], *METHODS)
    with storage.checking(paths[0], tensors):
        return Classifier.unpack(description, tensors, runtime)
