from aloha_act.common.clock import TickPeriod


def test_a_period_is_due_even_if_its_first_tick_is_always_missed():
    period = TickPeriod(10)
    assert [tick for tick in range(3, 40, 2) if period.is_due(tick)] == [3, 11, 21, 31]
