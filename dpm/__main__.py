"""`python -m dpm`, and `torchrun -m dpm`, are the `dpm` command."""

from dpm.cli.main import run

if __name__ == "__main__":
    run()
