"""The pages' templates, which escape all that they are given."""

from typing import Any

import jinja2

from dkmeans.reports import words


def fill(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("dkmeans.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    for spell in words.number, words.fixed, words.percent, words.counted, words.shortened:
        environment.filters[spell.__name__] = spell
    environment.filters["commas"] = "{:,}".format
    page = environment.get_template(template).render(values)
    return page.encode(errors="replace").decode()  # A file's name may hold bytes that are not text.
