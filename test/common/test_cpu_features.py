import pytest

from aloha_act.common import cpu_features


@pytest.mark.parametrize(
    ("cpuinfo", "expected"),
    [
        ("processor\t: 0\nflags\t\t: avx2 avx512_vnni avx512_bf16\n", (True, True)),
        ("flags\t\t: avx512f avx512_vnni\n", (False, True)),
        ("flags\t\t: avx2 avx_vnni amx_bf16\n", (False, False)),
        ("Features\t: asimd bf16\n", (False, False)),
        (None, (False, False)),
    ],
)
def test_cpu_features_are_read_from_cpuinfo(tmp_path, monkeypatch, cpuinfo, expected):
    monkeypatch.setattr(cpu_features, "CPUINFO_PATH", path := tmp_path / "cpuinfo")
    if cpuinfo:
        path.write_text(cpuinfo)
    assert (cpu_features.has_cpu_bfloat16(), cpu_features.has_cpu_vnni()) == expected
