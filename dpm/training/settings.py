"""What can be set in training. None means that the value is chosen from the data, and logged."""

from dataclasses import dataclass, field, is_dataclass, replace
from functools import reduce
from importlib.resources import files
from typing import Any

from dpm.errors import listing, require
from dpm.runtime import parse_bytes
from dpm.settings import Training, require_positive


@dataclass(frozen=True, kw_only=True)
class Model:
    components: int | None = None
    """Groups of boxes by aspect ratio; each gets a template and its mirror image."""
    template: list[int] | None = None
    """[width,height] of the object in cells, the same for all components."""
    context: int | None = None
    """Cells of background that a root sees on each side of the object."""
    parts: int | None = None
    """Parts in each template; 0 makes it rigid."""
    part_size: int | None = None
    """Side of a part in half cells, up to 6."""
    cell_size: int | None = None
    """Side of a root's cell in pixels."""
    extra_octave: bool | None = None
    """Also try roots with cells half as wide: finds objects half as large, at four times the cost."""

    def __post_init__(self) -> None:
        require_positive(self, "components", "part_size", "cell_size")
        require(
            self.template is None or (len(self.template) == 2 and min(self.template) > 0),
            "template must be [width,height] in cells",
        )
        require(min(self.parts or 0, self.context or 0) >= 0, "parts and context cannot be negative")


@dataclass(frozen=True, kw_only=True)
class Stage:
    model: str = "parts"
    """separate (each root on its own boxes), roots (as one mixture), or parts."""
    positives: str = "latent"
    """warped (each box resized to its root) or latent (its best-scoring placement)."""
    negatives: str = "hard"
    """random or hard."""
    images: int | None = None
    """How many images to mine, for every 1,500 boxes of a class if they are fresh; None is all."""
    relabelings: int = 1
    """Times to choose the positives and mine; 0 mines once, with the positives of the stage before."""
    rounds: int = 100
    """The most times to fill the cache and solve after each relabelling."""
    passes: int | None = 1
    """The most passes over the images after each relabelling; None goes on until few violate the margin."""
    verify: bool = False
    """After the last pass, go on mining a few images and solving until they no longer matter."""

    def __post_init__(self) -> None:
        choices = {"model": MODELS, "positives": ("warped", "latent"), "negatives": ("random", "hard")}
        for name, allowed in choices.items():
            require(getattr(self, name) in allowed, f"a stage's {name} must be one of {listing(allowed)}")
        require(self.relabelings >= 0, "relabelings cannot be negative")
        require(self.positives == "latent" or self.model != "parts", "warped positives cannot train parts")
        require_positive(self, "images", "rounds", "passes")


MODELS = ("separate", "roots", "parts")


def _default_stages() -> dict[str, Stage]:
    return {
        "warped": Stage(model="separate", positives="warped", negatives="random", images=128),
        "aligned": Stage(model="separate", images=128, relabelings=3),
        "mixture": Stage(model="roots", images=256, relabelings=1),
        "parts": Stage(images=256, relabelings=6),
        "final": Stage(verify=True),
    }


@dataclass(frozen=True, kw_only=True)
class Recipe:
    stages: dict[str, Stage] = field(default_factory=_default_stages)
    """The schedule, in order; see the training guide."""
    C: float | None = None
    """Weight of the hinge losses against the regulariser."""
    overlap: float = 0.7
    """Least IoU of a latent positive with its box."""
    box_overlap: float = 0.5
    """Least IoU of the placements that box prediction is fitted to."""
    box_ridge: float = 1.0
    """Regulariser of box prediction."""
    voting: float = 0.12
    """How far below a detection's score suppressed windows still shape its box; 0 for no voting."""
    held_out: float = 0.2
    """Share of the images kept back, until the last round, to calibrate on; 0 for none."""
    adapt: bool = True
    """Choose the cell size, parts and suppression from the data, instead of voc-release5's constants."""

    def __post_init__(self) -> None:
        require_positive(self, "C")
        require(0 < self.overlap < 1 and 0 < self.box_overlap < 1, "overlaps must be between 0 and 1")
        require(
            0 <= self.held_out <= 0.5 and min(self.box_ridge, self.voting) >= 0,
            "held_out must be 0 to 0.5, and box_ridge and voting 0 or more",
        )
        stages = list(self.stages.values())
        require(stages and stages[0].positives == "warped", "the first stage must use warped positives")
        order = [MODELS.index(stage.model) for stage in stages]
        require(order == sorted(order) and order[-1], f"the stages' models must go in the order {listing(MODELS)}")
        changes = [stage for stage, now, before in zip(stages, order, [-1, *order]) if now != before]
        require(all(stage.relabelings for stage in changes), "a stage with a new model needs a relabelling")


@dataclass(frozen=True, kw_only=True)
class Mining:
    levels_per_octave: int = 4
    """Scales searched for negatives."""
    positive_levels_per_octave: int = 4
    """Scales searched for positives. Equal values share their pyramids."""
    threshold: float = -1.002
    """Windows that score above this are hard negatives."""
    max_overlap: float | None = 0.3
    """A negative's IoU with every box of the class is below this; None mines only images without the class."""
    per_image: int | None = 128
    """The most negatives taken from an image at a time, hardest first."""
    fresh_images: bool = True
    """Move on to other images at each relabelling."""
    cache_examples: int = 24000
    """Negatives in a class's cache."""
    cache_per_positive: int = 3
    """Or this many for each positive and its mirror image, if that is more."""
    cache_memory: str = "3GB"
    """The most that one class's cache may take."""
    solve_every: int | None = None
    """Solve after this many steps of 16 images; None waits for a full cache, or the end of a pass."""
    converged: float = 1.05
    """Mining stops when a whole pass raises the objective by less than this factor."""

    def __post_init__(self) -> None:
        require_positive(
            self, "levels_per_octave", "positive_levels_per_octave", "max_overlap", "per_image", "cache_examples"
        )
        require_positive(self, "solve_every")
        parse_bytes(self.cache_memory)


@dataclass(frozen=True, kw_only=True)
class Solver:
    smoothing: float = 0.02
    """Width of the rounded corner of the hinge loss."""
    tolerance: float = 3e-3
    """Stop when ten steps lower the objective by less than this share of the regulariser."""
    steps: int = 300
    """The most L-BFGS steps in one solve."""
    corrections: int = 20
    """Steps that L-BFGS remembers."""

    def __post_init__(self) -> None:
        require_positive(self, "smoothing", "tolerance", "steps", "corrections")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Training):
    negatives: str | None = None
    """A folder of unlabelled images that show none of the classes."""
    mirror: bool = True
    """false for objects with a handedness, such as signs and digits."""
    margin: list[float] | None = None
    """[x,y] pixels of background on each side of the object, when the data is a folder of crops."""
    model: Model = field(default_factory=Model)
    recipe: Recipe = field(default_factory=Recipe)
    mining: Mining = field(default_factory=Mining)
    solver: Solver = field(default_factory=Solver)

    def __post_init__(self) -> None:
        Training.__post_init__(self)
        require(
            self.margin is None or (len(self.margin) == 2 and min(self.margin) >= 0), "margin must be [x,y] in pixels"
        )

    def using(self, **groups: str) -> "TrainSettings":
        """These settings under named configs, as on the command line.

        >>> TrainSettings().using(model="rigid").model.parts
        0
        """
        return reduce(_with_config, (f"{group}/{name}" for group, name in groups.items()), self)


@dataclass(frozen=True, kw_only=True)
class TreeSettings(Training):
    negatives: str | None = None
    """A folder of images without the classes. By default the labelled images' backgrounds and wrong poses serve."""
    mirror: bool | None = None
    """Also learn from mirror images. By default, if joints are named left and right."""
    rotations: list[float] = field(default_factory=lambda: [-15.0, 15.0])
    """Also learn from copies that are turned by these angles, in degrees."""
    types: int | None = None
    """Appearances of each part, up to 16. By default one for every 15 objects, and 6 at most."""
    span: int = 30
    """Cells along a typical object's longer side."""
    part_size: int = 5
    """Side of a part in cells, up to 6."""
    cell_size: int | None = None
    """Side of a cell in pixels on the finest level: by default 8, 4 or 2, as the objects' sizes allow."""
    C: float = 0.002
    """Weight of the hinge losses against the regulariser."""
    max_right: float = 0.2
    """A pose is a negative if less than this share of its parts lie where those of a labelled one do."""
    relabelings: int = 1
    """Times to let the positives' parts choose their types and shift a little."""
    held_out: float = 0.2
    """Share of the images kept back, until the last round, to calibrate on; 0 for none."""

    def __post_init__(self) -> None:
        Training.__post_init__(self)
        require_positive(self, "types", "span", "part_size", "C", "max_right")
        require((self.types or 1) <= 16 and self.part_size <= 6, "types can be 16 at most, and part_size 6")
        require(
            2 <= (self.cell_size or 2) <= 64 and self.span <= 200, "cell_size must be 2 to 64, and span 200 at most"
        )
        require(all(abs(angle) <= 180 for angle in self.rotations), "rotations must lie between -180 and 180")
        require(self.relabelings >= 0 and 0 <= self.held_out <= 0.5, "relabelings must be 0 or more, held_out 0 to 0.5")

    @property
    def recipe(self) -> Recipe:
        stages = {
            "random": Stage(model="roots", positives="warped", negatives="random", images=128),
            "labelled": Stage(model="roots", positives="warped", relabelings=0, passes=2, rounds=10**6, verify=True),
            "latent": Stage(model="roots", relabelings=self.relabelings, rounds=10**6, verify=True),
        }
        return Recipe(stages=dict(list(stages.items())[: 3 if self.relabelings else 2]), held_out=self.held_out)

    # Wrong poses are so many that any one solve finds a loophole, so the weights follow the mining in small steps.
    mining = Mining(
        positive_levels_per_octave=8, per_image=32, cache_examples=12000, cache_per_positive=2, solve_every=1
    )
    solver = Solver(smoothing=0.1, steps=10)


DetectorSettings = TrainSettings | TreeSettings


def _with_config(settings: TrainSettings, name: str) -> TrainSettings:
    import yaml

    config = files("dpm_configs") / f"{name}.yaml"
    require(config.is_file(), f"there is no config {name}")
    changes = yaml.safe_load(config.read_text())
    included = [entry.strip("/").partition("@")[0] for entry in changes.pop("defaults", []) if entry != "_self_"]
    changed: TrainSettings = _updated(reduce(_with_config, included, settings), changes)
    return changed


def _updated(old: Any, new: Any) -> Any:
    if is_dataclass(old) and not isinstance(old, type):
        return replace(old, **{name: _updated(getattr(old, name), value) for name, value in new.items()})
    if isinstance(old, dict):
        return old | {name: _updated(old.get(name, Stage()), value) for name, value in new.items()}
    return new
