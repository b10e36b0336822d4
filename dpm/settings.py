"""Settings that every kind of model shares. Like all settings they import no torch, so that help is quick."""

from dataclasses import dataclass, fields
from typing import Any

from dpm.errors import listing, require
from dpm.runtime import Runtime

FORMATS = ("voc", "coco", "yolo", "masks", "folders")
ORIENTATIONS = ("auto", "upright", "raw")


def require_positive(settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        for each in value if isinstance(value, list | tuple) else [value]:
            require(each is None or 0 < each < float("inf"), f"{name} must be above 0, not {value}")


def require_choice(name: str, value: object, *allowed: object) -> None:
    require(value in allowed, f"{name} must be one of {listing([each for each in allowed if each])}, not {value!r}")


def subset(settings: object, base: type) -> dict[str, Any]:
    """The settings that come from one of their base classes."""
    return {field.name: getattr(settings, field.name) for field in fields(base)}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a data set."""

    split: str | None = None
    """A split's name, or all. Training takes trainval, else train; evaluation test, else val."""
    format: str | None = None
    """voc, coco or yolo, or for classifiers masks or folders, where a folder holds more than one."""
    orientation: str = "auto"
    """Whether labels on EXIF-rotated photos lie on the upright image or its raw pixels, where no stated size tells."""

    def __post_init__(self) -> None:
        require_choice("format", self.format, None, *FORMATS)
        require_choice("orientation", self.orientation, *ORIENTATIONS)


@dataclass(frozen=True, kw_only=True)
class Training(Runtime, Reading):
    classes: list[str] | None = None
    """The classes to train, as [a,b]; by default all."""
    seed: int = 0
    """One seed on one machine gives one model."""
    out: str | None = None
    """Folder for the model, its report and any checkpoints."""
    overwrite: bool = False
    """Replace a finished model in that folder."""

    def __post_init__(self) -> None:
        Runtime.__post_init__(self)
        Reading.__post_init__(self)
        require(self.seed >= 0, "seed cannot be negative")
