"""Train the twenty VOC2007 classes, fit their context, and print the table of APs. Run it again to resume.

python -m benchmarks.voc2007 VOC2007 runs/voc2007
"""

import argparse
from pathlib import Path

from benchmarks.steps import metrics, step
from benchmarks.timing import print_table


def reproduce(data: Path, out: Path) -> None:
    model = step("train", data, out / "train", "memory=12GB")
    model = step("context", data, out / "context", f"weights={model}")
    plain, rescored = (
        (own := metrics(step("evaluate", data, out / f"test-{on}", f"weights={model}", f"context={on}")))["ap"]
        | {"mean": own["map"]}
        for on in ("false", "true")
    )
    print_table({"class": name, "AP": 100 * plain[name], "with context": 100 * rescored[name]} for name in plain)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    reproduce(**vars(parser.parse_args()))
