"""Detects the CPU instruction sets that decide which number formats are fast."""

from contextlib import suppress
from functools import cache
from pathlib import Path

CPUINFO_PATH = Path("/proc/cpuinfo")


def has_cpu_bfloat16() -> bool:
    """Return whether the CPU has AVX-512 BF16. Emulated bfloat16 is slower than float32."""
    return "avx512_bf16" in _read_cpu_flags(CPUINFO_PATH)


def has_cpu_vnni() -> bool:
    """Return whether the CPU has AVX-512 VNNI, the instructions for int8 dot products."""
    return "avx512_vnni" in _read_cpu_flags(CPUINFO_PATH)


@cache
def _read_cpu_flags(cpuinfo_path: Path) -> frozenset[str]:
    """Return the first processor's x86 flags; none on other architectures, or outside Linux.

    torch 2.6 has no public equivalent.
    """
    with suppress(OSError), cpuinfo_path.open() as file:
        for line in file:
            key, _, value = line.partition(":")
            if key.strip() == "flags":
                return frozenset(value.split())
    return frozenset()
