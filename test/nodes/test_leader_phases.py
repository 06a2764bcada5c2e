from itertools import pairwise

import pytest

from aloha_act.nodes.leader import compute_sample_phases


def test_the_phases_at_50_hz():
    assert compute_sample_phases(20_000_000) == (9_000_000, [3_300_000, 15_700_000])


@pytest.mark.parametrize("rate_hz", range(20, 101, 5))
def test_reads_do_not_overlap_and_the_last_reaches_the_bridge_before_its_tick(rate_hz):
    tick_ns = round(1e9 / rate_hz)
    full_ns, position_phases_ns = compute_sample_phases(tick_ns)
    phases_ns = sorted([full_ns, *position_phases_ns])
    for start_ns, end_ns in pairwise([*phases_ns, phases_ns[0] + tick_ns]):
        assert end_ns - start_ns >= (6_700_000 if start_ns == full_ns else 5_700_000)
    assert phases_ns[0] >= 3_300_000 and phases_ns[-1] <= tick_ns - 4_300_000
    assert 70 <= len(phases_ns) * rate_hz <= 150  # the topic's queue holds 2 s at 150 Hz
