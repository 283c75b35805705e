"""Tables for tests: small ones from Hypothesis, and larger seeded ones."""

import random

import polars as pl
from hypothesis import assume
from hypothesis import strategies as st

CATEGORICAL = {
    "letter": (pl.String, st.sampled_from(["a", "b", "c", "", None])),
    "flag": (pl.Boolean, st.sampled_from([True, False, None])),
    "level": (pl.Int8, st.sampled_from([0, 1])),
    "city": (pl.String, st.sampled_from(["oslo", "riga", "cork", "bern", "York"])),
}
NUMERIC = {
    "amount": (pl.Float64, st.none() | st.integers(-20, 20).map(lambda n: n / 4)),
    "size": (pl.Int64, st.integers(0, 30)),
    "ratio": (pl.Float32, st.sampled_from([None, -1.5, 0.25, 8.0])),
}
WEIGHTS = {
    "whole": (pl.Int64, st.integers(1, 4)),
    "fractional": (pl.Float64, st.sampled_from([1.0, 1.1, 2.2, 3.3, 12.5])),
}


@st.composite
def generate_tables(draw, columns=CATEGORICAL | NUMERIC, weights=()):
    """Some of `columns` in any order, the class `y`, and perhaps a frequency `w`."""
    names = draw(st.lists(st.sampled_from(list(columns)), min_size=1, max_size=4, unique=True))
    chosen = {name: columns[name] for name in names}
    chosen["y"] = (pl.String, st.sampled_from("pqrstuv"[: draw(st.integers(2, 7))]))
    if kind := draw(st.sampled_from([None, *weights])):
        chosen["w"] = WEIGHTS[kind]
    n_rows = draw(st.sampled_from([1, 3, 8, 20, 45]))
    table = pl.DataFrame(
        pl.Series(name, draw(st.lists(values, min_size=n_rows, max_size=n_rows)), dtype)
        for name, (dtype, values) in chosen.items()
    )
    if kind:  # with weights, the table may be large enough for the warning of a copied target
        assume(not any(is_copy_of_target(table, name) for name in names))
    return table


def is_copy_of_target(table, name):
    return table[name].n_unique() == table["y"].n_unique() == table.n_unique([name, "y"]) > 1


def get_column_options(table):
    """The arguments of `fit` that give such a table's columns their parts."""
    return {
        "numeric": [name for name in table.columns if name in NUMERIC],
        "frequency": "w" if "w" in table.columns else None,
    }


def make_orders(n_rows, seed=0, noise=0.1):
    """Orders that are `late` by a rule over text, numbers and gaps, but for some noise."""
    draw = random.Random(seed)
    rows = []
    for _ in range(n_rows):
        port = draw.choice(["oslo", "riga", "cork", "bern", "york", None])
        mode = draw.choice(["air", "sea", "road"])
        kg = None if draw.random() < 0.05 else round(draw.uniform(0, 100), 3)
        items = draw.randrange(40)
        late = (port in ("riga", "cork")) != (kg is not None and kg > 62) or (
            mode == "sea" and items > 30
        )
        late ^= draw.random() < noise
        rows.append((port, mode, kg, items, draw.random() < 0.5, "yes" if late else "no"))
    names = ["port", "mode", "kg", "items", "gift", "late"]
    return pl.DataFrame(rows, schema=names, orient="row", infer_schema_length=None)


def make_graded_orders(n_rows, n_classes, seed=0):
    """The features of `orders`, and a class `y` that follows them loosely."""
    table, draw = make_orders(n_rows, seed).drop("late"), random.Random(seed)
    bonus = {"oslo": 0, "riga": 5, "cork": 2, "bern": 7, "york": 3, None: 1}
    grades = [
        (bonus[port] + int(kg or 0) // 20 + items // 25 + (draw.random() < 0.2)) % n_classes
        for port, kg, items in table["port", "kg", "items"].rows()
    ]
    return table.with_columns(y=pl.Series(grades))
