"""The page as a parser reads it, and the graph as Graphviz draws it."""

import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import id3_polars as id3
from tests.conftest import skip_outside_ci
from tests.tables import make_orders

SPECIAL_TEXTS = [
    "<script>alert(1)</script>",
    "</style></title><b>",
    "&amp; &#65; &",
    "a\"b'c",
    "back\\slash\\",
    "\\N \\G \\E \\l",
    "{a|b} ]]>",
    "żółć 東京",
    "nul\x00 bell\x07\n\ufffe",
]


class ParsedPage(HTMLParser):
    """A page's elements and visible text; parsing fails if its tags do not balance."""

    def __init__(self, markup):
        super().__init__()
        self.elements = []
        self.open_tags = []
        self.max_depth = 0
        self.text = ""
        self.style = ""
        self.feed(markup)
        assert not self.open_tags

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag != "meta":
            self.open_tags.append(tag)
            self.max_depth = max(self.max_depth, len(self.open_tags))

    def handle_endtag(self, tag):
        assert self.open_tags.pop() == tag

    def handle_data(self, data):
        if "style" in self.open_tags:
            self.style += data
        else:
            self.text += data

    @property
    def bars(self):
        return [attrs["title"] for _, attrs in self.elements if attrs.get("role") == "img"]


def render_svg(tree, **options):
    if not shutil.which("dot"):
        skip_outside_ci("Graphviz's dot is not installed")
    source = tree.to_graphviz(**options).source.encode()
    result = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True)
    assert not result.stderr
    return ElementTree.fromstring(result.stdout)


def get_graph_text(tree, **options):
    return " ".join(element.text for element in render_svg(tree, **options).findall(".//{*}text"))


def get_page_text(tree, **options):
    return ParsedPage(tree.to_html(**options)).text


@pytest.fixture(params=[get_page_text, get_graph_text])
def get_text(request):
    return request.param


def fit_one_class_per_value(values, feature="x", target="y"):
    return id3.fit(
        pl.DataFrame({feature: values, target: values}), target, features=[feature], prune=False
    )


def test_a_small_tree_is_shown_whole(get_text, weather):
    text = get_text(id3.fit(weather, "play"))
    for expected in ["play: 5 leaves", "no (36%)", "yes (64%)", "outlook", "= overcast", "4 rows"]:
        assert expected in text
    assert "not shown" not in text
    assert "heaviest" not in text


def test_a_single_leaf_is_shown(get_text, weather):
    assert "1 leaf, depth 0, learned from 1 row" in get_text(id3.fit(weather.head(1), "play"))


@pytest.mark.parametrize("max_nodes", [1, 7, 30])
def test_every_leaf_is_shown_or_counted(get_text, max_nodes):
    tree = id3.fit(make_orders(200), "late", prune=False)
    text = get_text(tree, max_nodes=max_nodes)
    lines = tree.to_text(max_nodes=max_nodes).splitlines()[1:-1]
    branches = [line for line in lines if "─ " in line]
    leaves = [line for line in branches if "not shown" not in line and "→" in line]
    hidden = sum(map(int, re.findall(r"with (\d+) lea\w+ not shown", text)))
    assert len(leaves) + hidden == tree.n_leaves
    assert max_nodes - 2 <= len(branches) + 1 <= max_nodes
    assert f"heaviest {len(branches) + 1} of {tree.nodes().height} nodes" in text


@pytest.mark.parametrize("max_nodes", [0, 2.5, "all", True])
def test_invalid_max_nodes_is_rejected(get_text, weather, max_nodes):
    with pytest.raises(id3.OptionError, match="max_nodes"):
        get_text(id3.fit(weather, "play"), max_nodes=max_nodes)


def test_max_nodes_and_max_rules_accept_numpy_integers_but_no_boolean(get_text, weather):
    tree = id3.fit(weather, "play")
    assert get_text(tree, max_nodes=np.int64(3)) == get_text(tree, max_nodes=3)
    assert tree.to_text(max_nodes=np.int64(3)) == tree.to_text(max_nodes=3)
    rules = id3.read_rules(tree.rules(), tree)
    assert rules.to_text(max_rules=np.int64(3)) == rules.to_text(max_rules=3)
    with pytest.raises(id3.OptionError, match="max_rules"):
        rules.to_text(max_rules=True)


@pytest.mark.parametrize("special_text", SPECIAL_TEXTS)
def test_names_and_values_stay_text(get_text, special_text):
    feature, target, value, label = (f"{role}{special_text}" for role in "ftvc")
    table = pl.DataFrame({feature: [value, "plain"], target: [label, "plain"]})
    text = get_text(id3.fit(table, target, features=[feature]))
    for expected in (feature, target, value, label):
        assert expected in text or repr(expected) in text


def test_long_text_keeps_both_ends(get_text):
    values = [f"start{']' * 20_000}end{index}" for index in range(2)]
    text = get_text(fit_one_class_per_value(values, "f" * 20_000, "t" * 20_000))
    assert len(text) < 3_000
    assert all(expected in text for expected in ["start", "…", "end0", "end1"])


def test_a_wrapped_line_can_be_a_single_bracket():
    assert "]" in get_graph_text(fit_one_class_per_value([f"{'a' * 31} ] {'b' * 31}", "c"]))


def test_thousands_of_branches_and_classes_are_summarized(get_text):
    table = pl.DataFrame({"x": map(str, range(2_000)), "y": [*range(1_000)] * 2})
    text = get_text(id3.fit(table, "y", features=["x"], categorical="y", prune=False), max_nodes=40)
    assert "1,961 branches with 1,961 leaves not shown" in text
    assert "970 other classes" in text
    assert "the rest in gray" in text


def test_a_proportion_is_not_rounded_to_0_or_100_percent(get_text):
    table = pl.DataFrame({"x": "a", "y": ["common"] * 999 + ["rare"]})
    text = get_text(id3.fit(table, "y", prune=False))
    assert "common (>99%)" in text
    assert "rare (<1%)" in text


def test_the_page_has_a_bar_for_each_node(weather):
    bars = ParsedPage(id3.fit(weather, "play").to_html()).bars
    assert len(bars) == 8
    assert bars[:3] == ["no (36%), yes (64%)", "yes (100%)", "no (40%), yes (60%)"]


def test_the_graph_has_bars_in_proportion(weather):
    root = render_svg(id3.fit(weather, "play")).find(".//{*}g[@class='node']")
    _, *patches = root.findall("{*}polygon")
    edges = [[float(x) for x in re.findall(r"(\S+),", patch.get("points"))] for patch in patches]
    assert [max(xs) - min(xs) for xs in edges] == pytest.approx([36, 64])


def test_the_page_runs_and_fetches_nothing():
    page = ParsedPage(fit_one_class_per_value(SPECIAL_TEXTS).to_html())
    document_tags = {"html", "head", "meta", "title", "body", "style"}
    assert {tag for tag, _ in page.elements} == document_tags | {
        "div",
        "span",
        "details",
        "summary",
    }
    inert_attributes = {"class", "style", "open", "role", "title"}
    attributes = {name for _, attrs in page.elements for name in attrs}
    assert attributes - {"lang", "charset", "name", "content"} == inert_attributes
    assert not re.search(r"url\(|@import", page.style)


def test_a_notebook_gets_the_same_tree_with_scoped_styles(weather):
    tree = id3.fit(weather, "play")
    fragment = ParsedPage(tree._repr_html_())
    assert tree._repr_html_() in tree.to_html()
    assert fragment.elements[0] == ("div", {"class": "id3-tree"})
    selectors = ",".join(re.findall(r"([^{}]+)\{", fragment.style)).split(",")
    assert {selector.split()[0] for selector in selectors} == {".id3-tree"}


def test_a_large_tree_starts_mostly_closed():
    page = ParsedPage(id3.fit(make_orders(600), "late", prune=False).to_html())
    is_open = ["open" in attrs for tag, attrs in page.elements if tag == "details"]
    assert is_open[0]
    assert sum(is_open) < len(is_open) / 2


@pytest.mark.filterwarnings("ignore:.*gives the target")
def test_a_wide_split_collapses_its_smallest_branches():
    page = ParsedPage(
        fit_one_class_per_value([f"v{index}" for index in range(100)] + ["v99"]).to_html()
    )
    assert page.bars[1] == "v99 (100%)"
    assert "88 more branches" in page.text
    assert len(page.bars) == 101


def test_deep_nodes_are_numbered_and_not_nested():
    tree = id3.fit(pl.DataFrame({"x": map(float, range(61)), "y": [*"ab" * 30, "a"]}), "y")
    page = ParsedPage(tree.to_html(max_nodes=None))
    assert len(page.bars) == tree.nodes().height
    assert "depth 60 x" in page.text
    assert page.max_depth < tree.depth


def test_a_small_branch_is_shown_with_its_large_sibling():
    table = make_orders(400).with_columns(rare=pl.int_range(pl.len()) < 3)
    table = table.with_columns(late=pl.when("rare").then(pl.lit("lost")).otherwise("late"))
    tree = id3.fit(table, "late", prune=False, features=["rare", "items"])
    for max_nodes in range(3, 30):
        lines = tree.to_text(max_nodes=max_nodes).splitlines()[1:-1]
        assert len(lines) < max_nodes
        assert any("rare = true → lost" in line for line in lines)
        assert not any("1 branch with" in line for line in lines)


def test_a_weight_is_never_called_rows(weather):
    tree = id3.fit(weather, "play", frequency=pl.lit(3))
    for text in (str(tree), tree.to_graphviz().source, tree.to_html()):
        assert "weight 12" in text
        assert not re.search(r"\d rows?\b", text)


@pytest.mark.parametrize("value", ["v{}", "a, {{b}} '{}", 'it\'s "{}" \\'])
def test_long_lists_are_truncated_between_values(value):
    values = [value.format(number) for number in range(10, 50)]
    table = pl.DataFrame({"{x}": values * 2, "y": [0, 1] * 40})
    tree = id3.fit(table, "y", group_values=True)
    assert str(tree).count(", … 12 more}") == 2
    assert all(len(conditions[0]["values"]) == 20 for conditions in tree.rules()["conditions"])


@pytest.mark.parametrize("operator", ["<=", ">"])
def test_a_threshold_that_includes_nulls_says_so(get_text, operator):
    model = id3.fit(pl.DataFrame({"x": [10, 20, 30, 40], "y": [*"aabb"]}), "y")._model
    operators = model.shape["op"].cast(pl.String).replace(operator, f"{operator} or null")
    shape = model.shape.with_columns(operators.cast(model.shape["op"].dtype))
    tree = id3.Tree(replace(model, shape=shape))
    for text in (str(tree), get_text(tree)):
        assert re.findall(r"(<=|>) \d+ or null", text) == [operator]
