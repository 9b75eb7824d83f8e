"""A document as HTML: a fragment for a notebook, or a whole page."""

import base64
from functools import cache

import jinja2

import bettest
from bettest.values.words import printable
from bettest.views.document import Chart, Document


def fragment(document: Document) -> str:
    """Without the charts, which are slow to draw and are one call away in `bettest.plots`."""
    return _templates().get_template("fragment.html").render(document=document)


def whole_page(document: Document, command: str | None) -> str:
    """With every chart and style inside it. `command` is shown at the foot."""
    template = _templates().get_template("report.html")
    return template.render(document=document, command=command, version=bettest.__version__)


def _image(chart: Chart) -> str:
    from bettest.views.svg import chart_svg

    return "data:image/svg+xml;base64," + base64.b64encode(chart_svg(chart)).decode()


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bettest.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "image": _image,
        "kind": lambda block: type(block).__name__,
        "text": printable,
    }
    return environment
