"""The collapsible tree as a page with no script or external resource, and the template engine.

All markup is in `templates/`, where Jinja2 escapes every value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import jinja2

from id3_polars._export.outline import (
    OutlineNode,
    TreeOutline,
    format_percent,
    format_quantity,
    format_rate,
    get_class_color,
    truncate_middle,
)
from id3_polars._rules.formatting import (
    format_count,
    truncate_value_lists,
)
from id3_polars._tree.model import TreeModel

_MAX_TEXT_LENGTH = 200
_MAX_NESTING_DEPTH = 24  # indents use up the width, and browsers stop nesting near 500 elements
_INITIAL_LINE_COUNT = 40
_INITIAL_BRANCH_COUNT = 12


def render_tree_page(model: TreeModel, max_nodes: int | None) -> str:
    return render_template("page.html", build_tree_context(model, max_nodes))


def render_tree_fragment(model: TreeModel, max_nodes: int | None) -> str:
    """Render the tree for a notebook: it has no ids, and its styles apply only inside it."""
    return render_template("tree.html", build_tree_context(model, max_nodes))


def build_tree_context(model: TreeModel, max_nodes: int | None) -> dict[str, object]:
    """Build the variables that the template `tree.html` reads."""
    outline = TreeOutline(model, max_nodes)
    return {
        "title": outline.title,
        "outline": outline,
        "root": _nest_nodes(outline),
        "max_nesting_depth": _MAX_NESTING_DEPTH,
    }


def render_template(name: str, context: Mapping[str, object]) -> str:
    return _create_environment().get_template(name).render(context)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("id3_polars._export"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        class_color=get_class_color,
        format_count=format_count,
        format_number=_format_number,
        format_percent=format_percent,
        format_quantity=format_quantity,
        format_rate=format_rate,
        truncate_middle=lambda text, length=_MAX_TEXT_LENGTH: truncate_middle(text, length),
        truncate_value_lists=truncate_value_lists,
    )
    return environment


def _format_number(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


@dataclass
class _TreeElement:
    """A node, with the elements that are nested inside its `<details>`."""

    node: OutlineNode
    is_open: bool
    children: list[_TreeElement] = field(default_factory=list)
    collapsed_children: list[_TreeElement] = field(default_factory=list)


def _nest_nodes(outline: TreeOutline) -> _TreeElement:
    """Nest the nodes. Those below `_MAX_NESTING_DEPTH` form a flat list in depth-first order."""
    open_indices = _select_open_nodes(outline)
    elements = [_TreeElement(node, node.index in open_indices) for node in outline.nodes]
    containers: dict[int, _TreeElement] = {}  # by node index, the element that holds its children
    for element in elements:
        node = element.node
        containers[node.index] = element
        if node.parent is not None:
            containers[node.parent].children.append(element)
            if node.depth > _MAX_NESTING_DEPTH:
                containers[node.index] = containers[node.parent]
    for element in elements:
        is_wide = len(element.children) > 2 * _INITIAL_BRANCH_COUNT
        if is_wide and element.node.depth < _MAX_NESTING_DEPTH:
            children = sorted(element.children, key=lambda child: -child.node.support)
            element.children = children[:_INITIAL_BRANCH_COUNT]
            element.collapsed_children = children[_INITIAL_BRANCH_COUNT:]
    return elements[0]


def _select_open_nodes(outline: TreeOutline) -> set[int]:
    """Open the nodes with the most support, until their branches fill about one screen."""
    open_indices = set()
    line_count = 0
    for node in sorted(outline.nodes, key=lambda node: (-node.support, node.index)):
        if node.parent is None or (node.children and line_count < _INITIAL_LINE_COUNT):
            open_indices.add(node.index)
            line_count += min(len(node.children), _INITIAL_BRANCH_COUNT)
    return open_indices
