"""Finding each row's first matching rule, 64 rules at a time.

Rules come in *blocks* of 64, a bit each. A table gives, for a block and a cell (see `intervals`),
the rules that reject the cell. The OR of those masks over a row's features has its first clear bit
at the row's rule.

Long lists use the idea twice (the "aggregated bit vectors" of packet filters). A *page* of 64
blocks has a second table, of the blocks in which every rule rejects a cell, and a row visits only
the other blocks. Adjacent rules of a tree share most of their path, so few blocks remain.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, reduce
from operator import or_

import polars as pl

from id3_polars._core.parallel import map_slices
from id3_polars._core.series import build_gather_expr, make_indices, scatter_values
from id3_polars._rules.intervals import ValueIntervals
from id3_polars._rules.rule_list import RuleList

_RULES_PER_BLOCK = 64  # the bits of a mask
_RULES_PER_PAGE = _RULES_PER_BLOCK**2
_MAX_SCANNED_BLOCKS = 4  # scanning this many is faster than selecting among them
_BITS = pl.Series([2**index for index in range(_RULES_PER_BLOCK)], dtype=pl.UInt64)
_FULL_MASK = 2**_RULES_PER_BLOCK - 1


class RuleMatcher:
    """Turns a Series with one entry a rule into an expression with one entry a row."""

    def __init__(self, rules: RuleList) -> None:
        self.cells = ValueIntervals(rules)
        indices = range(len(rules.numbers))
        page_starts = indices[::_RULES_PER_PAGE] if self.cells.features else ()
        self._pages = [
            _RulePage(self.cells, indices[start : start + _RULES_PER_PAGE]) for start in page_starts
        ]
        # Building these expressions takes longer than matching a few rows.
        self._get_cell_expr = cache(self.cells.build_interval_expr)

    def build_lookup_expr(self, rule_values: pl.Series, schema: pl.Schema | None = None) -> pl.Expr:
        """Build `rule_values` at each row's rule. With a `schema`, a wrong dtype raises at once."""
        inputs = [
            self._get_cell_expr(index, schema[feature.name] if schema else None)
            for index, feature in self.cells.features.items()
        ]

        def look_up_batch(columns: Sequence[pl.Series]) -> pl.Series:
            cells = pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])
            return rule_values[map_slices(self.find_first_rules, cells)]

        return pl.map_batches(
            inputs or [pl.int_range(pl.len())],  # with no conditions, only the row count is read
            look_up_batch,
            return_dtype=rule_values.dtype,
            is_elementwise=True,
        ).alias(rule_values.name)

    def build_native_index_expr(self) -> pl.Expr:
        """Build the index of each row's first rule, or null, with no Python callback.

        It scans every block. A nest of `when` would also evaluate every branch for every row, but
        one condition at a time instead of 64 rules at a time.
        """
        if not self._pages:
            return pl.repeat(0, pl.len(), dtype=pl.UInt32)
        # As a struct's fields, the cells are computed once, however many blocks read them.
        cells = [
            self._get_cell_expr(index, None).alias(str(index)) for index in self.cells.features
        ]
        fields = [pl.field(str(index)) for index in self.cells.features]
        first_rule = pl.coalesce(
            block for page in self._pages for block in page.build_block_exprs(fields)
        )
        return pl.struct(cells).struct.with_fields(rule=first_rule).struct.field("rule")

    def find_first_rules(self, cells: pl.DataFrame) -> pl.Series:
        """Find each row's first rule, or null. `cells` has a column for each tested feature."""
        if not self._pages:
            return make_indices(cells.height) * 0
        rules = self._pages[0].find_first_rules(cells.get_columns())
        for page in self._pages[1:]:
            if not rules.has_nulls():
                break
            unmatched = rules.is_null().arg_true()
            rules.scatter(unmatched, page.find_first_rules(cells[unmatched].get_columns()))
        return rules


class _RulePage:
    """Up to 64 blocks of rules.

    Its tables have an entry for each *run* of cells that its rules do not distinguish, so that they
    grow with the number of rules and not with its square.
    """

    def __init__(self, cells: ValueIntervals, rules: range) -> None:
        self._first_rule = rules.start
        self._block_count = -(-len(rules) // _RULES_PER_BLOCK)
        spans = cells.rejected.filter(pl.col("rule").is_between(rules.start, rules.stop - 1))
        edges = pl.concat([spans["start"], spans["stop"]]).unique()
        run_by_cell = scatter_values(cells.count + 1, edges, edges * 0 + 1, 0).cum_sum()
        run_count = run_by_cell[-1] + 1
        self._run_count = run_count

        # A rule's bit is added where its span starts and subtracted where it stops; sums wrap.
        rule_offset = spans["rule"] - rules.start
        block_start = rule_offset // _RULES_PER_BLOCK * run_count
        bit = _BITS[rule_offset % _RULES_PER_BLOCK]
        size = self._block_count * run_count
        added = _scatter_sums(size, block_start + run_by_cell[spans["start"]], bit)
        removed = _scatter_sums(size, block_start + run_by_cell[spans["stop"]], bit)
        rejecting = (added - removed).cum_sum()
        blocks = [rejecting.slice(start, run_count) for start in range(0, size, run_count)]
        blocks[-1] |= _make_padding_mask(len(rules) - _RULES_PER_BLOCK * (self._block_count - 1))

        self._runs_by_feature = [
            run_by_cell.slice(span.start, len(span)) for span in cells.ranges.values()
        ]
        self._rejecting_rules = pl.concat(blocks, rechunk=True)
        if self._block_count > _MAX_SCANNED_BLOCKS:
            block_bits = (
                (block == _FULL_MASK).cast(pl.UInt64) * _BITS[index : index + 1]
                for index, block in enumerate(blocks)
            )
            padding = _make_padding_mask(self._block_count)
            self._rejecting_blocks = _combine_masks(block_bits) | padding

    @cached_property
    def _masks_by_block(self) -> list[list[pl.Series]]:
        """For each block and feature, the rules that reject each cell."""
        return [
            [self._rejecting_rules[runs + block_start] for runs in self._runs_by_feature]
            for block_start in range(0, len(self._rejecting_rules), self._run_count)
        ]

    def build_block_exprs(self, cells: Sequence[pl.Expr]) -> Iterator[pl.Expr]:
        """Build, for each block, the index of its first rule that accepts `cells`, or null."""
        for block, masks in enumerate(self._masks_by_block):
            lookups = [
                build_gather_expr(mask, cell)
                for mask, cell in zip(masks, cells, strict=True)
                if mask.max()
            ]
            rejecting = reduce(or_, lookups or [build_gather_expr(masks[0], cells[0])])
            rules = make_indices(_RULES_PER_BLOCK) + (self._first_rule + block * _RULES_PER_BLOCK)
            yield build_gather_expr(
                rules.extend_constant(None, 1), rejecting.bitwise_trailing_ones()
            )

    def find_first_rules(self, cells: Sequence[pl.Series]) -> pl.Series:
        if self._block_count <= _MAX_SCANNED_BLOCKS:
            return self._scan_all_blocks(cells) + self._first_rule
        return self._scan_candidate_blocks(cells) + self._first_rule

    def _scan_all_blocks(self, cells: Sequence[pl.Series]) -> pl.Series:
        rules = None
        for block, masks in enumerate(self._masks_by_block):
            rejecting = _combine_masks(mask[cell] for mask, cell in zip(masks, cells, strict=True))
            block_start = block * _RULES_PER_BLOCK
            # A row with no match yet has the index just past the blocks scanned so far.
            first = rejecting.bitwise_trailing_ones() + block_start
            rules = first if rules is None else rules.zip_with(rules < block_start, first)
        assert rules is not None
        return rules.set(rules == self._block_count * _RULES_PER_BLOCK, None)

    def _scan_candidate_blocks(self, cells: Sequence[pl.Series]) -> pl.Series:
        runs = [table[cell] for table, cell in zip(self._runs_by_feature, cells, strict=True)]
        excluded = _combine_masks(self._rejecting_blocks[run] for run in runs)
        rows = make_indices(len(excluded))
        rules = rows.clear(len(rows))
        is_pending = excluded != _FULL_MASK
        while is_pending.any():
            if not is_pending.all():
                rows = rows.filter(is_pending)
                excluded = excluded.filter(is_pending)
                runs = [run.filter(is_pending) for run in runs]
            block = excluded.bitwise_trailing_ones()
            block_start = block * self._run_count
            rejecting = _combine_masks(self._rejecting_rules[block_start + run] for run in runs)
            is_matched = rejecting != _FULL_MASK
            first = block * _RULES_PER_BLOCK + rejecting.bitwise_trailing_ones()
            rules.scatter(rows.filter(is_matched), first.filter(is_matched))
            excluded |= _BITS[block]
            is_pending = ~is_matched & (excluded != _FULL_MASK)
        return rules


def _combine_masks(masks: Iterable[pl.Series]) -> pl.Series:
    return reduce(or_, masks)


def _make_padding_mask(used_bits: int) -> pl.Series:
    """Make the mask of the high bits that a partial block or page does not use."""
    return pl.Series([_FULL_MASK >> used_bits << used_bits], dtype=pl.UInt64)


def _scatter_sums(size: int, indices: pl.Series, amounts: pl.Series) -> pl.Series:
    totals = pl.DataFrame({"index": indices, "amount": amounts}).group_by("index").sum()
    return scatter_values(size, totals["index"], totals["amount"], 0)
