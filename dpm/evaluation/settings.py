"""How results are scored."""

from dataclasses import dataclass

from dpm.settings import require_choice, require_positive

METRICS = {"voc07": "11-point AP at IoU 0.5", "voc12": "area AP at IoU 0.5", "coco": "AP over IoU 0.5 to 0.95"}


@dataclass(frozen=True, kw_only=True)
class Scoring:
    metric: str = "voc07"
    """For boxes: voc07 (11-point), voc12 (area) or coco."""
    limbs: list[str] | None = None
    """For a tree's PCP, as [neck:head,neck:left_hip+right_hip], where + is a midpoint; by default the skeleton's."""
    reference: str | None = None
    """For a tree's PCK, a length such as left_shoulder:right_hip; by default the box's longer side."""
    tolerance: float = 0.2
    """The share of that length within which a joint is right."""
    sigmas: list[float] | None = None
    """For keypoint AP, one for all joints or for each; by default COCO's for its 17, else 0.07."""

    def __post_init__(self) -> None:
        require_choice("metric", self.metric, *METRICS)
        require_positive(self, "tolerance", "sigmas")
