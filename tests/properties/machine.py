"""What the state machines share.

Their rules draw plain numbers and `choose` with them, so that what Hypothesis draws never depends
on the state, and a rule with nothing to act on does nothing.
"""

import contextlib
import gc
import sys
from collections import Counter

from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

MOST_SEEDS = 4  # a second is tried only if the first missed a state
CHOICE = st.integers(0, 11)


def choose(items, choice):
    """Small choices mean recent items, which are the ones with work still in flight."""
    return items[-1 - choice % len(items)] if items else None


def rarely(one_in=4):
    return st.sampled_from([False] * (one_in - 1) + [True])


def times_the_profile(factor, most=1000):
    """More examples for a test with more to explore, up to what the long profile has time for."""
    return settings(max_examples=min(factor * settings().max_examples, most))


class Machine(RuleBasedStateMachine):
    MUST_REACH = ()

    def __init__(self):
        super().__init__()
        self.reached = set()
        self.cleanup = contextlib.ExitStack()
        self._earlier_exception = sys.exc_info()[1]

    def reach(self, state, when=True):
        assert state in self.MUST_REACH
        if when:
            self.reached.add(state)

    def check_the_end(self):
        """Let all work finish, and check what only then can be checked."""
        raise NotImplementedError

    def teardown(self):
        with self.cleanup:
            # After a failed step, its traceback holds Buffers, and that would be reported in its place.
            if sys.exc_info()[1] is self._earlier_exception:
                self.check_the_end()


@contextlib.contextmanager
def cheap_collections():
    """Keeps the test session's own objects out of the collection that an example may make."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def run(machine_type, *arguments, budget=None):
    """Run the machine, and fail if its examples never came to a state that it exists to test."""
    examples_reaching = Counter()

    class Counted(machine_type):
        def teardown(self):
            super().teardown()
            examples_reaching.update(self.reached)

    def make():
        return Counted(*arguments)

    Counted.__name__ = machine_type.__name__
    with cheap_collections():
        for number in range(MOST_SEEDS):
            run_state_machine_as_test(seed(number)(make), settings=budget)
            if not (missed := [state for state in machine_type.MUST_REACH if not examples_reaching[state]]):
                break
    print(*(f"{count:5} examples: {state}" for state, count in examples_reaching.most_common()), sep="\n")
    assert not missed, f"never reached: {missed}"
