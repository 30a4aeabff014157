"""The Jinja environment of the HTML pages."""

from typing import Any

import jinja2


def render_template(name: str, **context: Any) -> str:
    """Render the template `name` of this package, with autoescaping."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name).render(context)
