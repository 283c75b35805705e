"""Reading an edited rule table back into rules. Cells are parsed, and never executed.

`rows` groups the rows of the table into rules, `parsing` converts their cells to typed values,
`validation` and `gaps` warn of probable mistakes, and `reader` runs these steps.
"""

from id3_polars._rules.reading.reader import RuleTableContext, read_rule_table

__all__ = ["RuleTableContext", "read_rule_table"]
