"""The one kind of error that is the input's fault, and how settings and notices are reported."""

import logging
from collections.abc import Iterable, Sequence

log = logging.getLogger("dpm")


class InputError(ValueError):
    """A file, option or array cannot be used. The message is one line that names it and the cause."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def choose(wanted: Iterable[str] | None, known: Sequence[str], owner: str) -> list[str]:
    """The `wanted` classes, or all that are known if that is None."""
    if wanted is None:
        return list(known)
    names = list(dict.fromkeys([wanted] if isinstance(wanted, str) else wanted))
    require(names, "classes is empty; leave it out to use them all")
    unknown = [name for name in names if name not in known]
    require(not unknown, f"{owner} has no class {listing(unknown)}; it has {listing(known, 30)}")
    return names


def listing(items: Sequence[object], most: int = 5) -> str:
    """
    >>> listing("abcd", most=2)
    'a, b and 2 more'
    """
    shown = ", ".join(map(str, items[:most])) or "none"
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def report_problems(problems: Iterable[str], notices: Iterable[str] = ()) -> None:
    """A warning is input that was left out, and makes a command's exit status 1. A notice does not."""
    for notice in notices:
        log.info("%s", notice)
    for problem in problems:
        report_problem(problem)


def report_problem(problem: str) -> None:
    log.warning("%s", problem)
