"""What a model records of the rows behind it: a profile of each feature, and its batches."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import polars as pl

from id3_polars._core.dtypes import format_values
from id3_polars._core.errors import ID3Error, OptionError


class FeatureProfile(NamedTuple):
    """A coarse histogram of one feature's training values."""

    numeric: bool
    #: Ascending: the right-closed edges of the bins, or the most frequent categories. A category
    #: that is not text is an ordinal, and a temporal edge is in the ticks of its dtype.
    values: list[Any]
    #: The number of observations that are null, that belong to each of `values`, and that remain.
    counts: list[float]


class BatchDigest(NamedTuple):
    """Identifies a batch by its counts."""

    class_counts: str
    rule_counts: str  #: comparable only between digests with the same `rules`
    rules: str

    @classmethod
    def from_counts(cls, counts: pl.DataFrame, rule_ids: pl.Series) -> Self:
        """`counts` has `rows` and `count` for each rule `number` and `actual` class."""
        counts = counts.with_columns(format_values(counts["actual"])).cast({"count": pl.Float64})
        class_counts = counts.group_by("actual").agg(pl.col("rows").sum())
        return cls(
            class_counts=_compute_digest(class_counts.sort("actual").rows()),
            rule_counts=_compute_digest(counts.sort("number", "actual").rows()),
            rules=_compute_digest(rule_ids.to_list()),
        )

    def has_same_counts(self, other: BatchDigest) -> bool:
        # Pruning changes the rules, after which only the class totals can be compared.
        if self.rules != other.rules:
            return self.class_counts == other.class_counts
        return self == other


@dataclass(frozen=True, kw_only=True)
class Provenance:
    #: By feature name; None for a model that was not fitted, or was saved before format 3.
    profiles: Mapping[str, FeatureProfile] | None = None
    #: The batches in the model's counts, by id, in the order of their addition.
    batches: Mapping[str, BatchDigest] = field(default_factory=dict)

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        profiles = header.get("profiles")
        if profiles is not None:
            profiles = {name: FeatureProfile(*fields) for name, fields in profiles.items()}
        batches = header.get("batches", {})
        return cls(
            profiles=profiles,
            batches={batch_id: BatchDigest(*fields) for batch_id, fields in batches.items()},
        )

    def to_header(self) -> dict[str, Any]:
        return {"profiles": self.profiles, "batches": self.batches}

    def clear_batches(self) -> Self:
        """Return the provenance of a model whose counts are replaced."""
        return replace(self, batches={})

    def add_batch(self, batch_id: str, digest: BatchDigest) -> Self:
        return replace(self, batches={**self.batches, batch_id: digest})

    def has_batch(self, batch_id: str, digest: BatchDigest) -> bool:
        """Return whether this batch was added. Raise if other rows were added under its id."""
        if batch_id not in self.batches:
            return False
        if not self.batches[batch_id].has_same_counts(digest):
            raise ID3Error(
                f"batch_id={batch_id!r} was already added with different counts. If these are "
                "other rows, give them another batch_id; if they correct that batch, refresh the "
                "model that was saved before it"
            )
        return True


def validate_batch_id(batch_id: object) -> None:
    if batch_id is not None and not (isinstance(batch_id, str) and batch_id):
        raise OptionError(
            f"batch_id must be a non-empty string, such as '2027-01-07', not {batch_id!r}"
        )


def _compute_digest(values: list[Any]) -> str:
    return blake2b(ascii(values).encode(), digest_size=8).hexdigest()
