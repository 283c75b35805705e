"""Learn a constrained credit policy, edit it in a workbook, and run it in DuckDB with reason codes.

    pip install duckdb openpyxl
    python examples/credit_policy.py policy.xlsx

The loans are synthetic, and are generated here.
"""

import sys

import duckdb
import numpy as np
import openpyxl
import polars as pl

import id3_polars as id3


def generate_loans(row_count: int, seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    product = random.choice(["card", "loan"], row_count)
    age = random.integers(18, 75, row_count)
    income = random.integers(10, 120, row_count)  # in thousands
    arrears = random.poisson(0.3, row_count)  # the missed payments of the last year
    log_odds = 1.3 * arrears - income / 40 + 0.4 * (product == "card") - 1
    status = np.where(random.logistic(size=row_count) < log_odds, "bad", "good")
    return pl.DataFrame(
        {"product": product, "age": age, "income": income, "arrears": arrears, "status": status}
    )


def edit_workbook(path: str) -> None:
    """Simulate an analyst, who adds a knock-out rule, and names and annotates every rule."""
    workbook = openpyxl.load_workbook(path)
    sheet = workbook.active
    header = [*(cell.value for cell in sheet[1]), "rule_name", "action", "reason"]

    def fill_row(row_number: int, **cells: object) -> None:
        for name, value in cells.items():
            sheet.cell(row_number, header.index(name) + 1, value)

    fill_row(1, rule_name="rule_name", action="action", reason="reason")
    rule_ids = []
    for row_number, values in enumerate(list(sheet.values)[1:], start=2):
        row = dict(zip(header, values, strict=True))
        if row["rule_id"] not in rule_ids:  # the first row of a rule is enough
            rule_ids.append(row["rule_id"])
            fill_row(row_number, rule_name=f"PD-{len(rule_ids):02}", action="accept")
            if row["fallback"]:
                fill_row(row_number, action="refer", reason="R90 Incomplete application")
            elif row["rate"] > 0.2:
                fill_row(row_number, action="decline", reason="R20 High risk of default")

    sheet.insert_rows(2)
    fill_row(2, feature="age", op="<", value=21, prediction="bad")
    fill_row(2, rule_name="KO-01", action="decline", reason="R01 Under the minimum age")
    workbook.save(path)


workbook_path = sys.argv[1]
loans = generate_loans(20_000, seed=0)
recent_loans = generate_loans(5_000, seed=1)

tree = id3.fit(
    loans,
    "status",
    positive_class="bad",
    monotone={"income": -1, "arrears": 1},
    first_splits=["product"],
    thresholds={"income": [25, 50, 75]},
    max_leaves=8,
)
print(tree, end="\n\n")

gains = tree.evaluate(recent_loans).gains
with pl.Config(tbl_rows=-1, fmt_str_lengths=80, tbl_width_chars=140, float_precision=2):
    print(gains["rule", "support", "rate", "lift", "cumulative_recall"], end="\n\n")

id3.write_rules(tree.rules("long"), workbook_path)
edit_workbook(workbook_path)
policy = id3.read_rules(workbook_path, tree).refresh(loans)
print(policy, end="\n\n")

action = policy.to_sql("duckdb", output="action")
reason = policy.to_sql("duckdb", output="reason")
with duckdb.connect() as warehouse:
    warehouse.register("applications", recent_loans.drop("status"))
    decisions = warehouse.sql(f"""
        SELECT count(*), {action} AS action, {reason} AS reason
        FROM applications GROUP BY ALL ORDER BY action, reason
    """)
    for application_count, action_text, reason_text in decisions.fetchall():
        print(f"{application_count:,} applications: {action_text} ({reason_text or 'no reason'})")
