"""Commands as the steps of a long run, which resumes after the last one that finished."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.timing import peak_gigabytes
from dpm.cli.main import FAILED, main


def step(command: str, data: Path, out: Path, *options: str) -> Path:
    """The model or the metrics that the command writes."""
    result = out / ("model.safetensors" if command in ("train", "context") else "metrics.json")
    if not result.exists():
        started = time.perf_counter()
        if (status := main([command, f"data={data}", f"out={out}", *options])) >= FAILED:
            sys.exit(status)
        print(f"{out}: {time.perf_counter() - started:.0f} s; {peak_gigabytes():.1f} GB at most so far", flush=True)
    return result


def metrics(path: Path) -> Any:
    return json.loads(path.read_text())
