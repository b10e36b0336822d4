"""The `dpm` command: the only code that knows Hydra, prints or exits."""
