"""What can be set in training a classifier."""

from dataclasses import dataclass, field

from dpm.errors import require
from dpm.features.settings import Sampling
from dpm.settings import Training, require_choice, require_positive


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(Training):
    C: list[float] = field(default_factory=lambda: [10.0])
    """The SVM's weight on its losses, as [10]. From several, cross-validation within the training images chooses."""
    mirror: bool = False
    """Also learn from mirror images, and average each prediction with its mirror image's."""
    scales: list[float] = field(default_factory=list)
    """The same for copies that are rescaled by these factors; [] for none."""

    def __post_init__(self) -> None:
        Training.__post_init__(self)
        object.__setattr__(self, "C", [self.C] if isinstance(self.C, int | float) else list(self.C))
        require(self.C, "C needs a value")
        require(all(0.1 <= scale <= 4 for scale in self.scales), "scales must lie between 0.1 and 4")
        require_positive(self, "C")

    @property
    def copies(self) -> int:
        """Of each image, itself included."""
        return (1 + self.mirror) * (1 + len(self.scales))


@dataclass(frozen=True, kw_only=True)
class CorrelatonSettings(ClassifierSettings):
    mirror: bool = True
    scales: list[float] = field(default_factory=lambda: [0.7, 1.4])
    max_side: int = 800
    """Larger images are shrunk to this many pixels, with their regions."""
    features: str = "both"
    """words (appearance), correlatons (shape) or both."""
    words: int = 2000
    """Textons in the histogram of appearance."""
    merged_words: int | None = None
    """Merge those greedily down to this many; 0 keeps the size that tells the classes apart best."""
    ring_words: int = 100
    """Textons in the correlograms."""
    correlatons: int = 1000
    """Clusters of correlogram curves."""
    radii: list[int] = field(default_factory=lambda: [2, 4, 7, 11, 16, 24, 36, 54])
    """The outer radius of each ring, in pixels."""
    rings: str = "square"
    """square, or circular, which is slower and does not change when the image turns."""
    classifier: str = "svm"
    """svm, or gaussian for the paper's class models."""

    def __post_init__(self) -> None:
        ClassifierSettings.__post_init__(self)
        require_choice("features", self.features, "words", "correlatons", "both")
        require_choice("rings", self.rings, "square", "circular")
        require_choice("classifier", self.classifier, "svm", "gaussian")
        require_positive(self, "max_side", "words", "ring_words", "correlatons")
        require(max(self.words, self.correlatons) <= 8192, "words and correlatons can be 8192 at most")
        require(self.ring_words <= 1024, "ring_words can be 1024 at most")
        require(0 <= (self.merged_words or 0) <= self.words, "merged_words must be 0 to words")


@dataclass(frozen=True, kw_only=True)
class PyramidMatchSettings(ClassifierSettings, Sampling):
    max_side: int = 320
    """Larger images and regions are shrunk to this many pixels."""
    bins: str = "tree"
    """tree for a vocabulary tree, or uniform for the original pyramid's doubling cubes."""
    branches: int = 64
    """Children of each node of the tree."""
    depth: int = 2
    """Levels of the tree below its root, or of cubes."""
    sharpness: float = 5.0
    """A node weighs exp(-sharpness x its diameter / the root's)."""
    count_power: float = 0.3
    """Counts are raised to this power, so that repeated texture weighs less; 1 is the published kernel."""
    spatial_levels: int = 3
    """Grids of 1x1, 2x2, 4x4 and so on, within which regions match; 1 ignores where they lie."""

    def __post_init__(self) -> None:
        ClassifierSettings.__post_init__(self)
        Sampling.__post_init__(self)
        require_choice("bins", self.bins, "tree", "uniform")
        require_positive(self, "max_side", "depth", "sharpness", "count_power", "spatial_levels")
        require(self.count_power <= 1, "count_power can be 1 at most")
        require(self.depth <= 20 and self.spatial_levels <= 5, "depth can be 20 at most, and spatial_levels 5")
        require(self.bins != "tree" or 2 <= self.branches**self.depth <= 10**6, "a tree can have 2 to a million leaves")
