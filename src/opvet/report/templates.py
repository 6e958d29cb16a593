"""The Jinja environment of every HTML page."""

import base64
import functools
import hashlib
from importlib import resources
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from opvet.report import facts, source, text


class Script(NamedTuple):
    text: Markup
    hash: str
    """By which a page's policy lets it run, and no other."""


@functools.cache
def _assets(*names: str) -> Markup:
    folder = resources.files("opvet.report") / "page"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in names))


@functools.cache
def _script(*names: str) -> Script:
    code = _assets(*(f"{name}.js" for name in names))
    joined = f'(() => {{\n"use strict";\n{code}\n}})();'
    return Script(
        Markup(joined), base64.b64encode(hashlib.sha256(joined.encode()).digest()).decode()
    )


def environment(package: str, folder: str) -> jinja2.Environment:
    """Templates in any folder may use the macros, styles and scripts of the report's page."""
    places = [(package, folder), ("opvet.report", "page")]
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(*place) for place in places]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
    )
    filters = (text.clip, text.duration, text.percent, text.plural, text.tally)
    made.filters |= {each.__name__: each for each in (*filters, facts.spans, source.rows)}
    made.globals |= {"assets": _assets, "script_of": _script}
    return made
