"""`option=value` arguments, composed by Hydra into a command's dataclass."""

import ast
import difflib
import inspect
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from importlib.resources import files
from itertools import pairwise
from typing import Any

from dpm.errors import InputError, listing, require

_TEXT = (str, str | None)
_TEXT_LISTS = (list[str], list[str] | None)


def parse(kind: type, command: str, arguments: Sequence[str]) -> Any:
    """Paths and names are taken as typed. Only the other values pass through Hydra's grammar."""
    types = {field.name: field.type for field in fields(kind)}
    text: dict[str, Any] = {}
    overrides = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        require(equals, f"expected option=value, not {argument!r}; see dpm {command} --help")
        _check_known(key, kind, command)
        if types.get(key) in _TEXT + _TEXT_LISTS:
            require(value, f"{key}= has no value")
            text[key] = _unquoted(value) if types[key] in _TEXT else _split(value)
        else:
            overrides.append(argument)
    options = replace(_compose(kind, command, overrides), **text)
    missing = [name for name in types if getattr(options, name) == ""]
    require(not missing, f"dpm {command} needs {listing([f'{name}=' for name in missing])}")
    return options


def subset(options: object, base: type) -> dict[str, Any]:
    """The options that come from one of their base classes."""
    return {field.name: getattr(options, field.name) for field in fields(base)}


def _unquoted(value: str) -> str:
    """Hydra's users quote by habit."""
    return value[1:-1] if len(value) > 2 and value[0] == value[-1] and value[0] in "'\"" else value


def _split(value: str) -> list[str]:
    """
    >>> _split("[traffic light, 'a,b',7]"), _split("a, b.mat")
    (['traffic light', 'a,b', '7'], ['a, b.mat'])
    """
    if not (value.startswith("[") and value.endswith("]")):
        return [_unquoted(value)]
    return [_unquoted(item.strip()) for item in re.findall(r"""\s*(?:'[^']*'|"[^"]*")\s*(?=,|$)|[^,]+""", value[1:-1])]


def _check_known(key: str, kind: type, command: str) -> None:
    known = [name for name, _, _ in _walk(kind)]
    groups = [name for name in known if (files("dpm_configs") / name).is_dir()]
    if key.lstrip("+~") not in known and not any(key.lstrip("+~").startswith(f"{name}.stages.") for name in groups):
        close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
        raise InputError(
            f"dpm {command} has no option {key!r}; " + (f"did you mean {close[0]}?" if close else "see --help")
        )


def _compose(kind: type, command: str, overrides: list[str]) -> Any:
    has_config = (files("dpm_configs") / f"{command}.yaml").is_file()
    if not overrides and not has_config:
        return kind()  # spares a third of a second
    from hydra import compose, initialize_config_module
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    schema = OmegaConf.structured(kind)
    _thaw(schema)
    ConfigStore.instance().store(f"{command}_settings", schema)
    try:
        with initialize_config_module("dpm_configs", version_base="1.3"):
            return OmegaConf.to_object(compose(command if has_config else f"{command}_settings", overrides))
    except MissingConfigException as error:
        raise InputError(
            f"there is no {str(error.missing_cfg_file).replace('/', '=')}; choose from {listing(error.options or [])}"
        ) from error
    except (HydraException, OmegaConfBaseException) as error:
        lines = [str(each).splitlines()[0] for each in (error, error.__cause__) if each and str(each)]
        raise InputError(": ".join(dict.fromkeys(lines)) + f" (in {' '.join(overrides)})" * (len(lines) < 2)) from error


def _thaw(node: Any) -> None:
    """OmegaConf makes the nodes of frozen dataclasses read-only, which would refuse every override."""
    from omegaconf import DictConfig, OmegaConf

    OmegaConf.set_readonly(node, None)
    for child in node.values():
        if isinstance(child, DictConfig):
            _thaw(child)


def _walk(kind: type, prefix: str = "") -> Iterator[tuple[str, Field[Any], type]]:
    for field in fields(kind):
        yield prefix + field.name, field, kind
        if isinstance(field.type, type) and is_dataclass(field.type):
            yield from _walk(field.type, f"{prefix}{field.name}.")


def describe(kind: type, heading: str) -> str:
    """The help text, from the docstrings that follow the fields."""
    lines = [heading.rstrip(), ""]
    for name, field, owner in sorted(_walk(kind), key=lambda entry: entry[1].default != ""):
        group = files("dpm_configs") / name
        if group.is_dir():
            lines.append(f"\n  {name}={'|'.join(sorted(each.name.removesuffix('.yaml') for each in group.iterdir()))}")
            continue
        default = (
            ""
            if field.default in (None, MISSING)
            else str(field.default).lower()
            if field.type is bool
            else field.default
        )
        lines.append(
            textwrap.fill(
                _meanings(owner)[field.name],
                110,
                initial_indent=f"  {f'{name}={default}':34}  ",
                subsequent_indent=" " * 38,
            )
        )
    return "\n".join(lines)


def _meanings(kind: type) -> dict[str, str]:
    meanings = {}
    for base in reversed(kind.__mro__[:-1]):
        for first, second in pairwise(ast.parse(inspect.getsource(base)).body[0].body):  # type: ignore[attr-defined]
            if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr):
                meanings[ast.unparse(first.target)] = ast.literal_eval(second.value)
    return meanings
