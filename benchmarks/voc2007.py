"""Train the twenty VOC2007 classes, fit their context, and print the table of APs. Run it again to resume.

python -m benchmarks.voc2007 VOC2007 runs/voc2007
"""

import argparse
import json
import sys
from pathlib import Path

from dpm.cli.main import FAILED, main


def reproduce(data: Path, out: Path) -> None:
    def step(command: str, folder: str, result: str, *options: str) -> Path:
        path = out / folder / result
        if not path.exists() and (status := main([command, f"data={data}", f"out={out / folder}", *options])) >= FAILED:
            sys.exit(status)
        return path

    model = step("train", "train", "model.safetensors", "memory=12GB")
    model = step("context", "context", "model.safetensors", f"weights={model}")
    columns = [
        json.loads(step("evaluate", f"test-{on}", "metrics.json", f"weights={model}", f"context={on}").read_text())
        for on in ("false", "true")
    ]
    print("| class | AP | with context |\n|---|---|---|")
    for name in columns[0]["ap"]:
        print(f"| {name} |", *(f"{100 * column['ap'][name]:.1f} |" for column in columns))
    print("| mean |", *(f"{100 * column['map']:.1f} |" for column in columns))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    reproduce(**vars(parser.parse_args()))
