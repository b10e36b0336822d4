"""The pyramid match on Caltech-101: 30 training images a class, and up to 50 of the others to test on.

python -m benchmarks.caltech101 101_ObjectCategories
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import dpm
from benchmarks.timing import peak_gigabytes, print_table

_TRAINED, _TESTED = 30, 50
_STUDY = ("cellphone", "chair", "lobster", "panda", "pizza")


def rows(data: Path, seeds: list[int]) -> Iterator[dict[str, object]]:
    """The background is a class like the others, which makes 102."""
    by_class = defaultdict(list)
    for sample in dpm.read_dataset(data, task="regions").samples:
        by_class[sample.labels[0]].append(sample)
    tuned_on = sorted(by_class.keys() - _STUDY)[1::3]
    for seed in seeds:
        random, started = np.random.default_rng(seed), time.perf_counter()
        shuffled = [[own[index] for index in random.permutation(len(own))] for own in by_class.values()]
        train, test = (
            dpm.Dataset([sample for own in shuffled for sample in own[part]])
            for part in (slice(_TRAINED), slice(_TRAINED, _TRAINED + _TESTED))
        )
        result = dpm.evaluate(dpm.train(train, dpm.PyramidMatchSettings(seed=seed)), test)
        untouched = [100 * own for name, own in result.by_class.items() if name not in tuned_on]
        yield {
            "split": seed, "mean over classes, %": 100 * result.mean_class_accuracy,
            f"the {len(untouched)} not tuned on": np.mean(untouched),
            "minutes": (time.perf_counter() - started) / 60, "peak GB": peak_gigabytes(),
        }  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    print_table(rows(**vars(parser.parse_args())))
