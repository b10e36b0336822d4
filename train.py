"""The same as `dpm train`."""

import sys

from dpm.cli.main import run

if __name__ == "__main__":
    run(["train", *sys.argv[1:]])
