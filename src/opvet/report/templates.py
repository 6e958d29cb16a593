"""The Jinja environment of every HTML page."""

import jinja2

from opvet.report import text


def environment(package: str, folder: str) -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader(package, folder),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
    )
    filters = (text.clip, text.duration, text.percent, text.plural, text.tally)
    made.filters |= {each.__name__: each for each in filters}
    return made
