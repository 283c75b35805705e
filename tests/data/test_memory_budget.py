"""Parsing `memory_limit`, and its default under simulated cgroup hierarchies."""

import pytest

from id3_polars._data import memory_budget
from id3_polars._data.memory_budget import MemoryBudget

MB = 10**6


@pytest.mark.parametrize(
    ("cgroup_entry", "directory", "file_names"),
    [
        ("0::/", "", ("memory.max", "memory.current")),
        ("0::/slurm/job_1/step_0", "slurm/job_1", ("memory.max", "memory.current")),
        ("0::/user.slice/run.scope", "user.slice/run.scope", ("memory.high", "memory.current")),
        (
            "5:cpu:/other\n4:memory:/slurm/job_1",
            "memory/slurm/job_1",
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
        ),
    ],
)
def test_default_is_half_of_free_cgroup_memory(
    tmp_path, monkeypatch, cgroup_entry, directory, file_names
):
    (tmp_path / "cgroup").write_text(cgroup_entry + "\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / directory).mkdir(parents=True, exist_ok=True)
    for name, byte_count in zip(file_names, (100 * MB, 20 * MB), strict=True):
        (tmp_path / directory / name).write_text(f"{byte_count}\n")
    monkeypatch.setattr(memory_budget, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory_budget, "_CGROUP_ROOT", tmp_path)
    assert MemoryBudget.from_limit(None) == MemoryBudget.from_limit(40 * MB)


@pytest.mark.parametrize(
    ("text", "byte_count"), [("2GB", 2 * 10**9), ("1.5 gib", 3 * 2**29), ("500k", 500_000)]
)
def test_size_with_unit_equals_byte_count(text, byte_count):
    assert MemoryBudget.from_limit(text) == MemoryBudget.from_limit(byte_count)
