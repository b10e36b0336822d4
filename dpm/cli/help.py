"""A command's help, from the docstrings that follow its options' fields."""

import ast
import inspect
import textwrap
from dataclasses import MISSING, Field
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import Any

from dpm.cli.options import groups, walk


def describe(kind: type, command: str) -> str:
    lines = [f"dpm {command}: {inspect.cleandoc(kind.__doc__ or '')}", ""]
    for name, field, owner in sorted(walk(kind), key=lambda entry: entry[1].default != ""):
        if name in groups(kind):
            lines.append(_choices(name))
        else:
            start = f"  {f'{name}={_default(field)}':34}  "
            lines.append(
                textwrap.fill(_meanings(owner)[field.name], 110, initial_indent=start, subsequent_indent=" " * 38)
            )
    others = set(groups(kind)) - {name for name, _, _ in walk(kind)}
    return "\n".join([*lines, *map(_choices, sorted(others))])


def _choices(group: str) -> str:
    names = sorted(each.name.removesuffix(".yaml") for each in (files("dpm_configs") / group).iterdir())
    return f"\n  {group}={'|'.join(names)}"


def _default(field: Field[Any]) -> str:
    value = field.default if field.default_factory is MISSING else field.default_factory()
    if isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    if value is None or isinstance(value, dict):
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


@cache
def _meanings(kind: type) -> dict[str, str]:
    meanings = {}
    for base in reversed(kind.__mro__[:-1]):
        for first, second in pairwise(ast.parse(inspect.getsource(base)).body[0].body):  # type: ignore[attr-defined]
            if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr):
                meanings[ast.unparse(first.target)] = ast.literal_eval(second.value)
    return meanings
