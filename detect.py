"""The same as `dpm detect`."""

import sys

from dpm.cli.main import run

if __name__ == "__main__":
    run(["detect", *sys.argv[1:]])
