"""The differences between two rule tables."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import polars as pl

from id3_polars._core.dtypes import format_values
from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._evaluation.drift import NO_RULE

_COMPARED_COLUMNS = ["prediction", "confidence", "support"]


def diff_rule_tables(
    old: pl.DataFrame,
    new: pl.DataFrame,
    *,
    tolerance: float,
    is_ordered: bool,
    extra_names: Sequence[str],
    transitions: pl.DataFrame | None,
) -> pl.DataFrame:
    """Build the table that `id3.diff` returns.

    Parameters
    ----------
    old, new
        Nested rule tables.
    is_ordered
        Whether the order of the rules affects predictions, so that moved rules are reported.
    extra_names
        The extra columns that both tables have, such as `reason`.
    transitions
        The number of `rows` for each pair of `old_id` and `new_id`, if rows were scored.
    """
    edited_ids = _find_ids_with_edited_text(old, new, extra_names)
    # The target's dtype may differ: numbers compare by value (1 equals 1.0), others as text.
    by_value = old["prediction"].dtype.is_numeric() and new["prediction"].dtype.is_numeric()
    old = _select_prefixed_columns(old, "old_", by_value=by_value)
    new = _select_prefixed_columns(new, "new_", by_value=by_value)
    joined = new.join(old, on="rule_id", how="full", coalesce=True, maintain_order="left_right")
    confidence_change = (pl.col("old_confidence") - pl.col("new_confidence")).abs()
    is_changed = pl.col("old_class") != pl.col("new_class")
    is_changed |= confidence_change > tolerance + TIE_TOLERANCE
    is_changed |= pl.col("rule_id").is_in(edited_ids)
    row_count_columns = []
    if transitions is not None:
        joined = _add_row_counts(joined, transitions)
        row_count_columns = ["rows", "rows_changed"]
        # In an ordered list, an unedited rule can decide rows that another rule decided before.
        is_changed |= pl.col("rows_changed") > 0
    moved_ids = _find_moved_ids(old["rule_id"], new["rule_id"]) if is_ordered else []
    change = (
        pl.when(pl.col("old_rule").is_null())
        .then(pl.lit("added"))
        .when(pl.col("new_rule").is_null())
        .then(pl.lit("removed"))
        .when(is_changed)
        .then(pl.lit("changed"))
        .when(pl.col("rule_id").is_in(moved_ids))
        .then(pl.lit("moved"))
    )
    changes = joined.select(
        change.alias("change"),
        "rule_id",
        *(pl.coalesce(f"new_{name}", f"old_{name}").alias(name) for name in ("rule", "fallback")),
        *(f"{side}_{name}" for name in _COMPARED_COLUMNS for side in ("old", "new")),
        *row_count_columns,
    )
    changes = changes.drop_nulls("change").sort("change", maintain_order=True)
    if transitions is None:
        return changes
    return changes.sort("rows_changed", "rows", descending=True, maintain_order=True)


def _select_prefixed_columns(rules: pl.DataFrame, prefix: str, *, by_value: bool) -> pl.DataFrame:
    """`rule_id`, and the compared columns with `prefix`; `class` is the comparable prediction."""
    # A repeated rule never decides a row.
    rules = rules.unique("rule_id", keep="first", maintain_order=True)
    classes = rules["prediction"] if by_value else format_values(rules["prediction"])
    columns = rules.select("rule", "fallback", *_COMPARED_COLUMNS, classes.alias("class"))
    return columns.select(rules["rule_id"], pl.all().name.prefix(prefix))


def _find_ids_with_edited_text(
    old: pl.DataFrame, new: pl.DataFrame, extra_names: Sequence[str]
) -> list[str]:
    """Ids of the rules of `new` that `old` does not have with the same text in `extra_names`."""
    if not extra_names:
        return []
    columns = pl.selectors.by_name("rule_id", *extra_names)
    old_rows = set(old.select(columns).rows())
    return [row[0] for row in new.select(columns).rows() if row not in old_rows]


def _find_moved_ids(old_ids: pl.Series, new_ids: pl.Series) -> list[str]:
    """Ids whose removal leaves the ids common to both lists in the same order."""
    old_order = old_ids.filter(old_ids.is_in(new_ids.implode())).to_list()
    new_order = new_ids.filter(new_ids.is_in(old_ids.implode())).to_list()
    blocks = SequenceMatcher(a=old_order, b=new_order, autojunk=False).get_matching_blocks()
    unmoved = (old_order[block.a : block.a + block.size] for block in blocks)
    return list(set(old_order).difference(*unmoved))


def _add_row_counts(joined: pl.DataFrame, transitions: pl.DataFrame) -> pl.DataFrame:
    """Add `rows` and `rows_changed`: in the new model, or in the old one for a removed rule."""
    no_rule = pl.select(old_rule=pl.lit(NO_RULE), new_rule=pl.lit(NO_RULE), new_fallback=False)
    joined = pl.concat([joined, no_rule], how="diagonal")
    for side in ("old", "new"):
        classes = joined.select(pl.col("rule_id").alias(f"{side}_id"), f"{side}_class")
        transitions = transitions.join(classes, on=f"{side}_id", how="left")
    is_changed = pl.col("old_class").ne_missing(pl.col("new_class"))
    transitions = transitions.with_columns(rows_changed=pl.col("rows") * is_changed)
    removed_ids = joined.filter(pl.col("new_rule").is_null()).select(old_id="rule_id")
    from_removed = transitions.join(removed_ids, on="old_id")
    parts = [
        transitions.select("rows", "rows_changed", rule_id="new_id"),
        from_removed.select("rows", "rows_changed", rule_id="old_id"),
    ]
    totals = pl.concat(parts).group_by("rule_id").sum()
    joined = joined.join(totals, on="rule_id", how="left", nulls_equal=True, maintain_order="left")
    return joined.with_columns(pl.col("rows", "rows_changed").fill_null(0))
