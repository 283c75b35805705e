"""The tree as a Graphviz graph. Its labels are HTML-like tables, which can hold a class bar."""

from html import escape
from itertools import batched
from textwrap import wrap

lazy import graphviz

from id3_polars._core.errors import import_extra
from id3_polars._export.outline import BarSegment, OutlineNode, TreeOutline, truncate_middle
from id3_polars._tree.model import TreeModel

_MAX_VERTICAL_LEAVES = 8  # a tree with more leaves is laid out from left to right
_LEGEND_COLUMN_COUNT = 6
_BAR_WIDTH = 100
_BAR_HEIGHT = 9
_LINE_LENGTH = 32
_MAX_TEXT_LENGTH = 160
_FONT = {"fontname": "Arial", "fontsize": "12", "fontcolor": "#1f2328"}
_LINE_COLOR = "#9aa1ab"


def build_digraph(model: TreeModel, max_nodes: int | None) -> graphviz.Digraph:
    import_extra("graphviz", "graphviz")
    outline = TreeOutline(model, max_nodes)
    is_horizontal = sum(not node.children for node in outline.nodes) > _MAX_VERTICAL_LEAVES
    graph = graphviz.Digraph(
        "tree",
        graph_attr=_FONT
        | {
            "label": _render_heading(outline),
            "labelloc": "t",
            "rankdir": "LR" if is_horizontal else "TB",
            "nodesep": "0.15",
            "ranksep": "0.35",
            "pad": "0.2",
        },
        node_attr=_FONT | {"shape": "box", "color": _LINE_COLOR, "margin": "0.08,0.04"},
        edge_attr=_FONT | {"color": _LINE_COLOR, "fontsize": "11", "arrowsize": "0.6"},
    )
    for node in outline.nodes:
        lines = _render_node_lines(node, outline.build_bar(node))
        edge_label = f"<  {_escape_text(node.edge_label)}  >"
        if is_horizontal and node.condition:  # among many edges, an edge's label is ambiguous
            lines.insert(0, _escape_text(node.condition))
            edge_label = ""
        graph.node(str(node.index), _render_label(*lines), **_get_node_style(node))
        if node.parent is not None:
            width = 1 + 3 * node.support / (outline.root.support or 1)
            graph.edge(str(node.parent), str(node.index), edge_label, penwidth=f"{width:.1f}")
    return graph


def _get_node_style(node: OutlineNode) -> dict[str, str]:
    if node.split_feature is None:
        return {"style": "rounded"}
    style = "filled,dashed" if node.hidden_branch_count else "filled"
    return {"style": style, "fillcolor": "#f3f5f7"}


def _render_heading(outline: TreeOutline) -> str:
    title = f'<font point-size="14">{_escape_text(outline.title, _MAX_TEXT_LENGTH)}</font>'
    entries = [
        f'<font color="{segment.color}">■</font> {_escape_text(segment.caption, _MAX_TEXT_LENGTH)}'
        for segment in outline.legend
    ]
    legend = ("    ".join(row) for row in batched(entries, _LEGEND_COLUMN_COUNT, strict=False))
    return _render_label(title, *legend, *map(_render_note, outline.notes), " ")


def _render_node_lines(node: OutlineNode, bar: list[BarSegment]) -> list[str]:
    statistics = node.statistics_text
    if node.split_feature is None:
        title = _escape_text(node.prediction)
    else:
        title = _escape_text(node.split_feature) + "?"
        if node.rate is None:  # a rate already names its class
            statistics += f" {truncate_middle(node.prediction, _LINE_LENGTH)}"
    lines = [f"<b>{title}</b>", _render_bar(bar), _render_note(statistics)]
    if node.hidden_branch_count:
        lines.append(_render_note(node.hidden_text))
    return lines


def _render_bar(segments: list[BarSegment]) -> str:
    # Graphviz accepts only whole points, so a rare class gets one.
    widths = [max(1, round(segment.proportion * _BAR_WIDTH)) for segment in segments]
    cells = "".join(
        f'<td bgcolor="{segment.color}" width="{width}" height="{_BAR_HEIGHT}"></td>'
        for segment, width in zip(segments, widths, strict=True)
    )
    size = f'fixedsize="true" width="{sum(widths)}" height="{_BAR_HEIGHT}"'
    return f'<table border="0" cellspacing="0" cellpadding="0" {size}><tr>{cells}</tr></table>'


def _render_label(*lines: str) -> str:
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def _render_note(text: str) -> str:
    return f'<font point-size="10" color="#57606a">{_escape_text(text, _MAX_TEXT_LENGTH)}</font>'


def _escape_text(text: str, line_length: int = _LINE_LENGTH) -> str:
    lines = wrap(truncate_middle(text, _MAX_TEXT_LENGTH), line_length, break_on_hyphens=False)
    # Graphviz expands escape sequences such as \N even in HTML-like labels.
    return "<br/>".join(escape(line).replace("\\", "\\\\") for line in lines)
