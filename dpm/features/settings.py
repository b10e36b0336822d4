"""Which regions of an image are described, and how."""

from dataclasses import dataclass, field

from dpm.errors import require
from dpm.settings import require_choice, require_positive

SAMPLERS = ("dense", "random", "harris_affine", "mser")


@dataclass(frozen=True, kw_only=True)
class Sampling:
    samplers: list[str] = field(default_factory=lambda: ["dense"])
    """Any of dense, random, harris_affine and mser, as [a,b]."""
    patch_sizes: list[int] = field(default_factory=lambda: [16, 24, 40, 64])
    """Sides of dense patches in pixels, multiples of 4. Random patches lie in the same range."""
    stride: int = 4
    """Pixels between dense patches."""
    random_count: int = 2000
    """Random patches in an image."""
    harris_threshold: float = 4e-6
    """The weakest Harris response that makes a corner, on pixels from 0 to 1."""
    root_sift: bool = True
    """Describe by RootSIFT instead of SIFT."""

    def __post_init__(self) -> None:
        require(self.samplers and not isinstance(self.samplers, str), "samplers must be a list of names")
        for name in self.samplers:
            require_choice("a sampler", name, *SAMPLERS)
        fitting = all(8 <= size <= 512 and size % 4 == 0 for size in self.patch_sizes)
        require(self.patch_sizes and fitting, "patch_sizes must be multiples of 4, from 8 to 512")
        require_positive(self, "stride", "random_count", "harris_threshold")
