"""Messages and progress on the terminal. Names are printed as they are, never as markup."""

import logging
import re
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column, Table

from dpm import team
from dpm.errors import log

_SECONDS_BETWEEN_LINES = 30  # of progress, where there is no terminal to draw a bar on


def _plain(text: str) -> str:
    """Control characters and undecodable bytes, spelled out."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


class _LogFile(logging.FileHandler):
    """It and its folder are made for the first message, so that a refused command leaves nothing behind."""

    def emit(self, record: logging.LogRecord) -> None:
        Path(self.baseFilename).parent.mkdir(parents=True, exist_ok=True)
        super().emit(record)


class Terminal(logging.Handler):
    """Shows the library's log while a command runs, and counts the problems in it."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.problems = 0
        self._out, self._errors = (
            Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
            for stderr in (False, True)
        )
        self._handlers: list[logging.Handler] = [self]
        self._bar = Progress(
            BarColumn(24),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=self._errors,
            transient=True,
            refresh_per_second=4,
            disable=not (self._errors.is_terminal and team.leads()),
        )
        self._task = self._bar.add_task("", visible=False)
        self._total, self._origin, self._printed = -1.0, (0.0, 0.0), time.monotonic()

    def __enter__(self) -> Self:
        self._level = log.level
        log.setLevel(logging.DEBUG)
        log.addHandler(self)
        self._bar.start()
        return self

    def __exit__(self, *outcome: object) -> None:
        self._bar.live.stop()
        log.setLevel(self._level)
        for handler in self._handlers:
            log.removeHandler(handler)
            handler.close()

    def emit(self, record: logging.LogRecord) -> None:
        problem = record.levelno >= logging.WARNING
        self.problems += problem
        if problem:
            self._errors.print(f"Left out: {_plain(record.getMessage())}", style="yellow")
        else:
            self.say(record.getMessage())

    def log_to(self, path: Path) -> None:
        handler = _LogFile(path, encoding="utf-8", delay=True, errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        self._handlers.append(handler)
        log.addHandler(handler)

    def say(self, text: str) -> None:
        if team.leads():
            (self._errors if self._out.is_terminal and self._errors.is_terminal else self._out).print(_plain(text))

    def table(self, table: Sequence[Sequence[object]]) -> None:
        """The first row is the headings."""
        headings, *rows = ([_plain(str(cell)) for cell in row] for row in table)
        self._bar.live.stop()
        columns = (
            Column(heading, justify="right" if index else "left", overflow="fold")
            for index, heading in enumerate(headings)
        )
        shown = Table(*columns, box=None)
        for row in rows:
            shown.add_row(*row)
        self._out.print(shown)

    def progress(self, description: str, done: float, total: float) -> None:
        now = time.monotonic()
        if total != self._total:
            self._total, self._origin = total, (now, done)
        elapsed, advanced = now - self._origin[0], done - self._origin[1]
        left = (
            f"{timedelta(seconds=round(elapsed * (total - done) / advanced))} left  "
            if advanced > 0 and elapsed > 2
            else ""
        )
        self._bar.update(self._task, description=left + _plain(description), completed=done, total=total, visible=True)
        if self._bar.disable and team.leads() and now - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = now
            self._errors.print(f"{done / total:4.0%}  {left}{_plain(description)}")
