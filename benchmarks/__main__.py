"""See `python -m benchmarks --help`."""

from benchmarks.detection import main

if __name__ == "__main__":
    main()
