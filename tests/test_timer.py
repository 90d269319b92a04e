def test_a_cancelled_timer_runs_again_once_it_is_reset(nodes):
    node, ticks = nodes(), []
    timer = node.create_timer(0.001, lambda: ticks.append("tick"))
    assert (timer.timer_period_ns, timer.is_canceled()) == (1_000_000, False)

    timer.cancel()
    node.spin_once(timeout_sec=0.01)
    assert (timer.is_canceled(), ticks) == (True, [])

    timer.reset()
    node.spin_once(timeout_sec=20)
    assert (timer.is_canceled(), ticks) == (False, ["tick"])
