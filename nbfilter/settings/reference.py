"""Write the commented config file and the configuration page from the settings' own descriptions.

`python -m nbfilter.settings.reference`, run in a checkout, regenerates both; a test fails when they drift.
"""

import inspect
import json
import re
import textwrap
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from nbfilter.settings.base import Size
from nbfilter.settings.root import Settings

SAMPLE_START = """\
# nbfilter's settings. A key that is commented out shows its default, unless it is marked as an example.
# NBFILTER_SECTION__KEY in the environment overrides a key. After a change, run `nbfilter doctor`.
"""

PAGE_START = """\
# Configuration

<!-- Generated from the settings by `python -m nbfilter.settings.reference`; edit nbfilter/settings/. -->

nbfilter reads one TOML file: the one given by `-c FILE`, else by `NBFILTER_CONFIG`, else
`/etc/nbfilter/nbfilter.toml`. `nbfilter init` writes one, `nbfilter doctor` checks it, and
[config/nbfilter.toml](../config/nbfilter.toml) is a sample with every key. An unknown key is an error.

The environment overrides the file: `NBFILTER_THRESHOLDS__TAG=0.8` sets `tag` in `[thresholds]`, and
`NBFILTER_WORKERS=4` a top-level key. Write lists there as JSON.

A size is a number of bytes or a text such as `"64 MB"` (1 MB is 1,048,576 bytes). An address to listen on is
`"host:port"`, `"[IPv6]:port"` or `"unix:/path"`. SIGHUP reloads the file; a file with an error is logged and
the old settings stay.
"""

SAMPLE_VALUES = {"proxy": {"upstream": "smtp://127.0.0.1:10026", "placement": "before-queue"}}


class _Table(NamedTuple):
    path: str  # dotted; "" for the top level
    about: str
    keys: dict[str, FieldInfo]
    entry: bool  # describes each entry of a list or map, and is not itself a table of the file


def toml(value: object) -> str:
    """One value in TOML, on one line."""
    if isinstance(value, Mapping):
        pairs = (
            f"{key if re.fullmatch(r'[a-z_]+', key) else toml(key)} = {toml(v)}" for key, v in value.items()
        )
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    text = json.dumps(value if isinstance(value, int | float) else str(value), ensure_ascii=False)
    return text.replace("\x7f", "\\u007f")  # the one character that JSON allows raw and TOML does not


def sample(values: Mapping[str, Any]) -> str:
    """A config file that sets `values`, given as nested tables, and has every other key commented out."""
    lines = [SAMPLE_START]
    for table in _tables():
        if table.entry:
            continue
        chosen = values
        if table.path:
            lines += ["", *_comment(table.about), f"[{table.path}]", ""]
            for name in table.path.split("."):
                chosen = chosen.get(name, {})
        for name, field in table.keys.items():
            lines += _comment(_meaning(field))
            if name in chosen:
                lines.append(f"{name} = {toml(chosen[name])}")
            elif field.examples and not (_default(field) and field.default):
                lines.append(f"#{name} = {toml(field.examples[0])}  # example")
            elif default := _default(field):
                lines.append(f"#{name} = {default}")
            else:
                lines.append(f'#{name} = "..."  # example')
            lines.append("")
    return "\n".join(lines)


def page() -> str:
    lines = [PAGE_START]
    for table in _tables():
        if table.entry:
            lines += [f"### Each entry of `{table.path}`", ""]
        else:
            lines += [f"## `[{table.path}]`" if table.path else "## Top level", ""]
        lines += [table.about, "", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in table.keys.items():
            default = f"`{text}`" if (text := _default(field)) else "required" if field.is_required() else ""
            example = f" Example: `{toml(field.examples[0])}`" if field.examples else ""
            cells = (f"`{name}`", default, _meaning(field) + example)
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)


def generated() -> dict[str, str]:
    """The files of a checkout that come from here, by path."""
    return {"config/nbfilter.toml": sample(SAMPLE_VALUES), "docs/configuration.md": page()}


def _tables(section: type[BaseModel] = Settings, path: str = "", entry: bool = False) -> Iterator[_Table]:
    about = " ".join(inspect.cleandoc(section.__doc__ or "").split())
    keys = {name: field for name, field in section.model_fields.items() if not _is_section(field.annotation)}
    yield _Table(path, about, keys, entry)
    for name, field in section.model_fields.items():
        for inner in filter(_is_section, _types(field.annotation)):
            yield from _tables(inner, f"{path}.{name}".lstrip("."), entry or name in keys)


def _is_section(annotation: Any) -> bool:
    return typing.get_origin(annotation) is None and hasattr(annotation, "model_fields")


def _types(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _types(argument)


def _default(field: FieldInfo) -> str:
    """The default in TOML, or "" if the key is unset by default or the default is computed."""
    if field.is_required() or field.default_factory or field.default is None:
        return ""
    if typing.get_args(Size)[1] in field.metadata:
        for unit, shift in ("GB", 30), ("MB", 20), ("KB", 10):
            if field.default and field.default % (1 << shift) == 0:
                return toml(f"{field.default >> shift} {unit}")
    return toml(field.default)


def _meaning(field: FieldInfo) -> str:
    """The description, and the allowed values unless it names them itself."""
    text = field.description or ""
    literals = (t for t in _types(field.annotation) if typing.get_origin(t) is Literal)
    choices = [choice for t in literals for choice in typing.get_args(t) if isinstance(choice, str)]
    if any(f"`{choice}`" not in text.replace('"', "") for choice in choices):
        text += f" Values: {', '.join(f'`{choice}`' for choice in choices)}."
    return text


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


if __name__ == "__main__":
    for target, content in generated().items():
        Path(target).write_text(content, encoding="utf-8")
