"""Templates of HTML pages, in which users' text stays text."""

import jinja2


def page_templates(package: str) -> jinja2.Environment:
    """Those in the package's folder `templates`."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
