"""Matching the image names in saved results to the files of a data set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath, PureWindowsPath

from dpm.data.dataset import Sample
from dpm.data.folders import is_image
from dpm.data.tree import split_named
from dpm.errors import listing, require


class ImageIndex:
    """Finds a sample from the end of its path, with or without the suffix."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._paths = [sample.path for sample in samples]
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for index, path in enumerate(self._paths):
            self._by_stem[path.stem].append(index)

    def _matches(self, name: str) -> tuple[tuple[int, bool], list[int]]:
        """How well the best samples match, and which they are."""
        stated = PureWindowsPath(name)
        stem = stated.stem if is_image(Path(stated.name)) and stated.stem in self._by_stem else stated.name
        quality = {
            index: (_shared_tail(stated.parent, self._paths[index].parent), self._paths[index].name == stated.name)
            for index in self._by_stem.get(stem, [])
            if not _in_other_splits(stated.parent, self._paths[index].parent)
        }
        best = max(quality.values(), default=(0, False))
        return best, [index for index, own in quality.items() if own == best]

    def find_all(self, names: Sequence[str], source: Path) -> list[int]:
        """The sample of each name, or -1. Of several names for one sample, the closest has it."""
        claims: dict[int, list[tuple[tuple[int, bool], int]]] = defaultdict(list)
        for position, name in enumerate(names):
            quality, matches = self._matches(name)
            require(
                len(matches) < 2, f"{source}: {name} could be any of {listing([self._paths[i] for i in matches], 2)}"
            )
            for index in matches:
                claims[index].append((quality, position))
        found = [-1] * len(names)
        for index, own in claims.items():
            best = [position for quality, position in own if quality == max(own)[0]]
            require(
                len(best) == 1, f"{source}: {listing([names[i] for i in best], 2)} could each be {self._paths[index]}"
            )
            found[best[0]] = index
        return found

    def shortest_name(self, path: Path) -> str:
        def names() -> Iterator[str]:
            for depth in range(1, len(path.parts) + 1):
                yield from ("/".join([*path.parts[-depth:-1], last]) for last in (path.stem, path.name))

        return next((name for name in names() if len(self._matches(name)[1]) == 1), path.as_posix())


def _in_other_splits(first: PurePath, second: PurePath) -> bool:
    """Whether the paths part ways at two folders such as train/ and test/."""
    differing = (pair for pair in zip(reversed(first.parts), reversed(second.parts)) if pair[0] != pair[1])
    one, other = (split_named([name]) for name in next(differing, ("", "")))
    return bool(one and other and one != other)


def _shared_tail(first: PurePath, second: PurePath) -> int:
    same = [a == b for a, b in zip(reversed(first.parts), reversed(second.parts))]
    return [*same, False].index(False)
