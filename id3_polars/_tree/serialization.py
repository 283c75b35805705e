"""Trees and rule sets as the header and the table of a model file.

The header describes the features and the classes. Its values are strings or ordinals, so that
nothing depends on how Polars parses or prints a value.

A tree's table has a row for each node, of which only the shape and the counts are read back. A rule
set's has a row for each rule, in order. The other columns, such as `prediction`, are for other
engines that read the file.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

from id3_polars._core.calendar_fields import list_part_names
from id3_polars._core.columns import CalendarPart
from id3_polars._core.dtypes import format_values, from_ordinals, is_text, prepend_null, to_ordinals
from id3_polars._core.series import add_index_column, group_into_lists, make_indices
from id3_polars._rules.conditions import CONDITIONS, OP, ConditionTable
from id3_polars._rules.features import Feature
from id3_polars._rules.probabilities import ESTIMATE_ENTRIES, ESTIMATE_NODES, ProbabilityEstimate
from id3_polars._rules.provenance import Provenance
from id3_polars._rules.rule_list import MEMBERS, RuleList
from id3_polars._rules.statistics import STATISTIC_COLUMNS, RuleStatistics, infer_row_weight
from id3_polars._tree.file_format import Header, deserialize_model, serialize_model
from id3_polars._tree.model import COUNTS, SHAPE, TreeModel

TREE_KIND = "tree"
RULE_SET_KIND = "rule_set"
_EXTRA_COLUMNS = "extra_columns"  # a struct, so that no name clashes with another column
_DTYPE_PARAMETERS = ["time_unit", "time_zone", "precision", "scale"]
_NODE_STATISTICS = ["label", "confidence", "support", "stopped"]


def serialize_tree(model: TreeModel) -> bytes:
    nodes = model.nodes[[*SHAPE, *_NODE_STATISTICS]]
    counts = model.counts
    table = add_index_column(nodes, "node").with_columns(
        op=nodes["op"].cast(pl.String),
        feature_name=model.conditions.feature_names[nodes["feature"]],
        values=model.conditions.format_value_lists(format_values),
        prediction=format_values(model.classes)[nodes["label"]],
        class_counts=group_into_lists(
            nodes.height, counts["node"], counts.drop("node").to_struct()
        ),
    )
    header = _build_header(model.features, model.statistics) | {
        "options": model.options,
        "identifiers": model.identifiers,
        "null_targets": model.null_targets,
    }
    return serialize_model(TREE_KIND, header, table)


def deserialize_tree(content: bytes, name: str) -> TreeModel:
    return deserialize_model(content, name, {TREE_KIND: read_tree})


def read_tree(header: Header, table: pl.DataFrame) -> TreeModel:
    counts = table.select("class_counts", node=make_indices(table.height)).explode("class_counts")
    counts = counts.unnest("class_counts").select(*COUNTS).rechunk()
    return TreeModel(
        **_read_target_fields(header),
        features=_read_features(header),
        shape=table.select(*SHAPE).cast({"op": OP}).rechunk(),
        counts=counts,
        row_weight=header.get("row_weight") or infer_row_weight(counts["stopped"]),
        options=header["options"],
        identifiers=tuple(header["identifiers"]),
        null_targets=header["null_targets"],
    )


def serialize_rule_set(rules: RuleList, statistics: RuleStatistics) -> bytes:
    conditions = rules.conditions.table.cast({"op": pl.String})
    counts = statistics.counts
    table = statistics.table.select(
        rules.ids,
        rules.format_rules(),
        rules.group_by_rule(conditions.to_struct()).alias("conditions"),
        "label",
        *STATISTIC_COLUMNS,
        class_counts=group_into_lists(
            len(rules.numbers), counts["number"], counts["label", "count"].to_struct()
        ),
    ).with_columns(prediction=format_values(statistics.table["prediction"]))
    if rules.extra_columns.width:
        table = table.with_columns(rules.extra_columns.to_struct(_EXTRA_COLUMNS))
    header = _build_header(rules.conditions.features, statistics) | {
        "majority": statistics.majority,
        "unmatched": statistics.unmatched,
        "inherited_estimate": _encode_estimate(statistics.inherited_estimate),
    }
    return serialize_model(RULE_SET_KIND, header, table)


def read_rule_set(header: Header, table: pl.DataFrame) -> tuple[RuleList, RuleStatistics]:
    numbers = make_indices(table.height)
    target_fields = _read_target_fields(header)

    def explode_structs(column: str) -> pl.DataFrame:
        numbered = table.select(numbers.alias("number"), column)
        return numbered.explode(column, empty_as_null=False).unnest(column)

    conditions = explode_structs("conditions").rename({"number": "rule"}).cast(CONDITIONS)
    distinct = conditions.select(*CONDITIONS).unique(maintain_order=True)
    members = conditions.join(
        add_index_column(distinct, "condition"), on=CONDITIONS.names(), maintain_order="left"
    )
    rules = RuleList(
        ConditionTable(_read_features(header), distinct),
        members.select(*MEMBERS),
        numbers,
        table[_EXTRA_COLUMNS].struct.unnest() if _EXTRA_COLUMNS in table else pl.DataFrame(),
    )
    statistics = table.with_columns(prediction=target_fields["classes"][table["label"]])
    counts = explode_structs("class_counts").rechunk()
    return rules, RuleStatistics(
        **target_fields,
        majority=header["majority"],
        unmatched=header["unmatched"],
        inherited_estimate=_decode_estimate(header.get("inherited_estimate")),
        table=statistics.select("label", *STATISTIC_COLUMNS).rechunk(),
        counts=counts,
        row_weight=header.get("row_weight") or infer_row_weight(counts["count"]),
    )


def _build_header(features: Sequence[Feature], statistics: RuleStatistics) -> Header:
    """Build the fields that the header of every kind of model has."""
    class_weights = statistics.class_weights
    return {
        "target": _encode_column(statistics.target, statistics.classes.dtype, statistics.classes),
        "features": [
            _encode_column(feature.name, feature.dtype, feature.values.slice(1))
            | {"kind": feature.kind, "has_nulls": feature.has_nulls}
            | ({"nesting": feature.nesting} if feature.nesting else {})
            | ({"calendar": _encode_calendar_part(feature.calendar)} if feature.calendar else {})
            for feature in features
        ],
        "class_weights": None if class_weights is None else class_weights.to_list(),
        "weighted": statistics.weighted,
        "row_weight": statistics.row_weight,
        **statistics.provenance.to_header(),
        "positive_label": statistics.positive_label,
    }


def _read_features(header: Header) -> tuple[Feature, ...]:
    features = []
    for column in header["features"]:
        dtype, values = _decode_column(column)
        feature = Feature(
            name=column["name"],
            dtype=dtype,
            numeric=column["kind"] == "numeric",
            values=prepend_null(values),
            has_nulls=column["has_nulls"],
            nesting=tuple(column.get("nesting", ())),
            calendar=_decode_calendar_part(column["calendar"]) if "calendar" in column else None,
        )
        features.append(feature)
    return tuple(features)


def _read_target_fields(header: Header) -> dict[str, Any]:
    """Read the constructor arguments that `TreeModel` and `RuleStatistics` have in common."""
    dtype, classes = _decode_column(header["target"])
    weights = header["class_weights"]
    return {
        "target": header["target"]["name"],
        "classes": classes.cast(dtype).alias("class"),
        "class_weights": None if weights is None else pl.Series(weights, dtype=pl.Float64),
        "weighted": header["weighted"],
        "provenance": Provenance.from_header(header),
        "positive_label": header.get("positive_label"),
    }


def _encode_estimate(estimate: ProbabilityEstimate | None) -> dict[str, Any] | None:
    if estimate is None:
        return None
    return {
        "nodes": estimate.nodes.to_dict(as_series=False),
        "entries": estimate.entries.to_dict(as_series=False),
        "rule_nodes": estimate.rule_nodes.to_list(),
    }


def _decode_estimate(fields: dict[str, Any] | None) -> ProbabilityEstimate | None:
    if fields is None:
        return None
    return ProbabilityEstimate(
        nodes=pl.DataFrame(fields["nodes"], ESTIMATE_NODES),
        entries=pl.DataFrame(fields["entries"], ESTIMATE_ENTRIES),
        rule_nodes=pl.Series(fields["rule_nodes"], dtype=pl.UInt32),
    )


def _encode_calendar_part(part: CalendarPart) -> dict[str, Any]:
    return _encode_column(part.name, part.timestamp_dtype, pl.Series(dtype=part.timestamp_dtype))


def _decode_calendar_part(encoded: dict[str, Any]) -> CalendarPart:
    timestamp_dtype, _ = _decode_column(encoded)
    part = CalendarPart(encoded["name"], timestamp_dtype)
    if part.name not in list_part_names(timestamp_dtype):
        raise ValueError(f"{part.name!r} is not a calendar part of {timestamp_dtype}")
    return part


def _encode_column(name: str, dtype: pl.DataType, values: pl.Series) -> dict[str, Any]:
    parameters = {key: getattr(dtype, key) for key in _DTYPE_PARAMETERS if hasattr(dtype, key)}
    if isinstance(dtype, pl.Enum):
        parameters["categories"] = dtype.categories.to_list()
    elif isinstance(dtype, pl.Categorical) and not (shared := dtype.categories).is_global():
        parameters["categories"] = [shared.name(), shared.namespace(), str(shared.physical())]
    encoded = values.cast(pl.String) if is_text(dtype) else to_ordinals(values)
    return {
        "name": name,
        "dtype": dtype.base_type().__name__,
        "dtype_parameters": parameters,
        "values": encoded.to_list(),
    }


def _decode_column(column: dict[str, Any]) -> tuple[pl.DataType, pl.Series]:
    dtype_class = _get_dtype_class(column["dtype"])
    parameters = dict(column["dtype_parameters"])
    if dtype_class is pl.Categorical and parameters:
        name, namespace, physical = parameters["categories"]
        parameters["categories"] = pl.Categories(name, namespace, _get_dtype_class(physical))
    dtype = dtype_class(**parameters)
    if is_text(dtype):
        return dtype, pl.Series(column["values"], dtype=pl.String)
    return dtype, from_ordinals(pl.Series(column["values"], dtype=pl.Int128), dtype)


def _get_dtype_class(name: str) -> Any:
    dtype_class = getattr(pl.datatypes, name, None)
    if not (isinstance(dtype_class, type) and issubclass(dtype_class, pl.DataType)):
        raise ValueError(f"unknown dtype {name!r}")
    return dtype_class
