"""`option=value` arguments, composed by Hydra into a command's dataclass."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import Field, fields, is_dataclass
from typing import Any

from dpm.cli.schemas import BY_MODEL, CONFIGS, SCHEMAS
from dpm.errors import InputError, listing, require

_TEXT = (str, str | None)
_TEXT_LISTS = (list[str], list[str] | None)
_NUMBER_LISTS = (list[int], list[float], list[float] | None)


def choose_schema(command: str, arguments: Sequence[str]) -> tuple[type, list[str]]:
    """The options that `model=` calls for, and the arguments that are left for them."""
    named = [argument for argument in arguments if argument.startswith("model=") and command in BY_MODEL]
    if not named:
        return SCHEMAS[command], list(arguments)
    model = _unquoted(named[-1].removeprefix("model="))
    require(
        model in BY_MODEL[command],
        f"dpm {command} has no model={model}; choose from {listing(list(BY_MODEL[command]))}",
    )
    kind = BY_MODEL[command][model]
    return kind, [argument for argument in arguments if argument not in named or "model" in groups(kind)]


def groups(kind: type) -> list[str]:
    """Its Hydra groups."""
    return {"train": ["model", "recipe", "mining", "solver"], "crossval": ["experiment"]}.get(CONFIGS.get(kind, ""), [])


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
        elif types.get(key) in _NUMBER_LISTS and not value.startswith("[") and value != "null":
            overrides.append(f"{key}=[{value}]")
        else:
            overrides.append(f"{key.lstrip('+')}={value}" if key.lstrip("+") in groups(kind) else argument)
    options = kind(**_compose(kind, overrides) | text)
    missing = [name for name in types if getattr(options, name) == ""]
    require(not missing, f"dpm {command} needs {listing([f'{name}=' for name in missing])}")
    return options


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
    known = [*(name for name, _, _ in walk(kind)), *groups(kind)]
    if key.lstrip("+~") not in known and not key.lstrip("+~").startswith(("recipe.stages.", "variants.")):
        close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
        raise InputError(
            f"dpm {command} has no option {key!r}; " + (f"did you mean {close[0]}?" if close else "see --help")
        )


def _compose(kind: type, overrides: list[str]) -> dict[str, Any]:
    if not overrides and kind not in CONFIGS:
        return {}  # spares a third of a second
    from hydra import compose, initialize_config_module
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    schema = OmegaConf.structured(kind)
    _thaw(schema)
    ConfigStore.instance().store("settings", schema)
    try:
        with initialize_config_module("dpm_configs", version_base="1.3"):
            config = compose(CONFIGS.get(kind, "settings"), overrides)
            return {
                str(name): OmegaConf.to_object(own) if OmegaConf.is_config(own) else own for name, own in config.items()
            }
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


def walk(kind: type, prefix: str = "") -> Iterator[tuple[str, Field[Any], type]]:
    for field in fields(kind):
        yield prefix + field.name, field, kind
        if isinstance(field.type, type) and is_dataclass(field.type):
            yield from walk(field.type, f"{prefix}{field.name}.")
