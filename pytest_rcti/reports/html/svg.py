"""Export a Matplotlib figure as inline SVG that takes its colours from the page's stylesheet."""

import io
import re
from functools import lru_cache
from xml.etree import ElementTree

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

FONT_SIZE = 11
STYLE_COLOUR_COUNT = 8

_CSS_VARIABLE_NAMES = ("foreground", "muted", "background", "border")
# Matplotlib accepts no CSS variable, so each is drawn in a placeholder colour and then substituted.
PLACEHOLDER_COLOURS = {
    name: f"#0100{index:02x}"
    for index, name in enumerate(
        (*_CSS_VARIABLE_NAMES, *(f"c{i}" for i in range(STYLE_COLOUR_COUNT)))
    )
}
_SUBSTITUTIONS = {colour: f"var(--{name})" for name, colour in PLACEHOLDER_COLOURS.items()}


@lru_cache(maxsize=1024)
def measure_text_width(text: str) -> float:
    """Return the width of `text` in Matplotlib's bundled font, which the SVG then enforces."""
    font = FontProperties(family="DejaVu Sans", size=FONT_SIZE)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def export_svg(figure: Figure, description: str) -> str:
    """Return an `<svg>` element that scales to its container and refers to no URL."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", transparent=True)
    root = ElementTree.fromstring(buffer.getvalue())
    # The metadata holds the date, and the stylesheet would apply to the whole page.
    for parent in root.findall(".//{*}metadata/..") + root.findall(".//{*}style/.."):
        parent[:] = [child for child in parent if not child.tag.endswith(("metadata", "style"))]
    for element in root.iter():
        _prepare_element_for_html(element)
    root.attrib = {
        "viewBox": root.attrib["viewBox"],
        "class": "plot",
        "role": "img",
        "aria-label": description,
    }
    return ElementTree.tostring(root, encoding="unicode")


def _prepare_element_for_html(element: ElementTree.Element) -> None:
    # Inline SVG needs no XML namespaces.
    element.tag = element.tag.rpartition("}")[2]
    element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
    element.tail = None
    if element.tag == "text":
        element.set("textLength", f"{measure_text_width(element.text or ''):.1f}")
        element.set("lengthAdjust", "spacingAndGlyphs")
    else:
        element.text = None
    if element.tag == "g":  # Group ids would be duplicated across figures.
        element.attrib.pop("id", None)
    for name in element.attrib.keys() & {"d", "x", "y"}:
        rounded = re.sub(r"(\.\d\d)\d+", r"\1", element.attrib[name])
        element.set(name, " ".join(rounded.split()))
    if style := element.get("style"):
        element.set("style", re.sub(r"#\w{6}", lambda match: _SUBSTITUTIONS[match[0]], style))
