"""Helpers that build and inspect small rule tables."""

import polars as pl

SCHEMA = {
    "port": pl.String,
    "kg": pl.Float64,
    "items": pl.Int16,
    "gift": pl.Boolean,
    "sent": pl.Date,
    "size": pl.Enum(["s", "m"]),
    "late": pl.String,
}
LONG_COLUMNS = ["rule_id", "feature", "op", "value", "prediction"]


def build_long_table(*rows):
    return pl.DataFrame(rows, dict.fromkeys(LONG_COLUMNS, pl.String), orient="row")


def list_rules(model):
    return model.rules()["rule", "prediction"].rows()
