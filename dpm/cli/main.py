"""Choosing the command, and turning its outcome into an exit status."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from dpm import team
from dpm.cli.help import describe
from dpm.cli.options import choose_schema, parse
from dpm.errors import InputError, listing, require

COMMANDS = {
    "detect": "find objects, or their poses, in images",
    "train": "learn a detector, a tree of parts or a classifier",
    "evaluate": "score a model, or saved detections",
    "classify": "label images, or regions of them",
    "crossval": "cross-validate a classifier, or compare several",
    "show": "draw a model, and how it sees an image",
    "context": "fit context rescoring to a model of several classes",
    "inspect": "check a data set, and draw some of its labels",
}
SHARED = ("detect", "evaluate", "train")
"""These resume, and share out their work under torchrun. The leader runs any other alone."""
DONE, PROBLEMS, FAILED, INTERRUPTED = 0, 1, 2, 130


def run(arguments: Sequence[str] | None = None) -> NoReturn:
    if "WORLD_SIZE" in os.environ:
        signal.signal(signal.SIGTERM, _stopped_by_torchrun)
    sys.exit(main(sys.argv[1:] if arguments is None else arguments))


def _stopped_by_torchrun(*signal_and_frame: object) -> NoReturn:
    raise team.WorkerLostError


def main(arguments: Sequence[str]) -> int:
    """0 done; 1 done, but some input was left out; 2 could not run."""
    name, *options = arguments or ["--help"]
    if name in ("-h", "--help", "help"):
        print("usage: dpm COMMAND [option=value ...]\n")
        print("\n".join(f"  {command:10}{purpose}" for command, purpose in COMMANDS.items()))
        print("\n`dpm COMMAND --help` lists a command's options.")
        return DONE
    if name == "--version":
        print(version("torchdpm"))
        return DONE
    try:
        require(name in COMMANDS, f"there is no command {name!r}; choose from {listing(list(COMMANDS), 10)}")
        return _command(name, options)
    except (InputError, OSError, MemoryError) as error:
        print(f"dpm: {' '.join(str(error).splitlines()) or 'out of memory'}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        print("dpm: interrupted" + "; the same command resumes" * (name in SHARED), file=sys.stderr)
        return INTERRUPTED


def _command(name: str, arguments: Sequence[str]) -> int:
    kind, arguments = choose_schema(name, arguments)
    if {"-h", "--help"} & set(arguments):
        print(describe(kind, name))
        return DONE
    options = parse(kind, name, arguments)
    from dpm.cli import commands
    from dpm.cli.terminal import Terminal

    with team.distributed(), Terminal() as terminal:
        if name in SHARED or team.leads():
            getattr(commands, name)(options, terminal)
    return PROBLEMS if terminal.problems else DONE
