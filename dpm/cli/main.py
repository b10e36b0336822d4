"""Choosing the command, and turning its outcome into an exit status."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn

from dpm.errors import InputError, listing, require

COMMANDS = {
    "detect": "find objects in images",
    "train": "learn a detector from labelled images",
    "evaluate": "score a detector, or saved detections",
    "show": "draw a model, and explain a detection",
    "context": "fit context rescoring to a model of several classes",
    "inspect": "check a data set, and draw some of its labels",
}
DONE, PROBLEMS, FAILED, INTERRUPTED = 0, 1, 2, 130


def run(arguments: Sequence[str] | None = None) -> NoReturn:
    sys.exit(main(sys.argv[1:] if arguments is None else arguments))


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
        print("dpm: interrupted" + "; the same command resumes" * (name in ("train", "detect")), file=sys.stderr)
        return INTERRUPTED


def _command(name: str, arguments: Sequence[str]) -> int:
    from dpm.cli.options import describe, parse
    from dpm.cli.terminal import Terminal

    command = import_module(f"dpm.cli.{name}")
    if {"-h", "--help"} & set(arguments):
        print(describe(command.Options, f"dpm {name}: {command.__doc__}"))
        return DONE
    options = parse(command.Options, name, arguments)
    with Terminal() as terminal:
        command.run(options, terminal)
    return PROBLEMS if terminal.problems else DONE
