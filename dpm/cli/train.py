"""learn a detector from labelled images.

dpm train data=VOC2007 classes=[bicycle,car] out=vehicles
"""

from dataclasses import dataclass

from dpm.cli.options import subset
from dpm.cli.terminal import Terminal
from dpm.files import as_path
from dpm.training.run import MODEL_FILE, train
from dpm.training.settings import TrainSettings


@dataclass(frozen=True, kw_only=True)
class Options(TrainSettings):
    data: str = ""
    """A data set's folder or annotation file."""
    out: str = "runs/train"
    """Folder for the model, its report, the log and the checkpoints."""


def run(options: Options, terminal: Terminal) -> None:
    out = as_path(options.out)
    terminal.log_to(out / "train.log")
    settings = TrainSettings(**subset(options, TrainSettings))
    train(options.data, settings, progress=terminal.progress)
    terminal.say(f"Wrote {out / MODEL_FILE} and {out / 'report.html'}")
