"""Publishers, relays and subscribers at full speed, while one after another is stopped and killed.

Each role has a lasting process and a rival, and every stage feeds both of the next. Only rivals are
killed. All use keep-all QoS, so the route through the lasting three may lose nothing, and whatever
hangs stops the count.
"""

import itertools
import random
import signal
import time
from collections import Counter, deque

import pytest

from tests.resilience.conditions import growth
from tests.resilience.soak_worker import LASTING, Worker
from tests.support import PATIENCE_SEC, until

ROLES = ("subscriber", "relay", "publisher")  # in starting order
# Queues of at most 32 + 16 messages on each of two links, and what the next stage has in hand.
MOST_BLOCKS = 200


class Soak:
    def __init__(self, setup, spawn, seed):
        self._start = lambda: spawn(setup, actor=Worker)
        self._random = random.Random(seed)
        self._lives = itertools.count(LASTING + 1)
        # Starting CUDA takes longer than the time between kills.
        self._spares = deque(self._start() for _ in range(7 if setup.kind == "gpu" else 1))
        self.lasting = {role: self._start() for role in ROLES}
        self._rivals = {role: self._start() for role in ROLES}
        self.kills = Counter()
        for role in ROLES:
            self.lasting[role].start(role, LASTING)
            self._rivals[role].start(role, next(self._lives))

    def right_frames(self):
        return self.lasting["subscriber"].counts().get("right", 0)

    def run(self, frames, kills):
        """Until `frames` more have been checked, with `kills` at random counts on the way."""
        start = self.right_frames()
        for mark in sorted(self._random.sample(range(frames), kills)):
            self._wait_for(start + mark)
            self._replace_one()
        self._wait_for(max(start + frames, self.right_frames() + 1))

    def rest(self):
        """Let every frame arrive. Returns each lasting process's pool size before its idle blocks go."""
        for spare in self._spares:
            spare.counts()  # so that the graph is of the same size every time
        for group in (self.lasting, self._rivals):
            group["publisher"].pause()
        for role in reversed(ROLES):
            until(lambda role=role: not self.lasting[role].busy_blocks() + self._rivals[role].busy_blocks())
        for rival in self._rivals.values():
            rival.trim()
        pools = {role: worker.trim() for role, worker in self.lasting.items()}
        until(lambda: not any(each.usage()["blocks"] for each in self.lasting.values()))
        return pools

    def carry_on(self):
        for group in (self.lasting, self._rivals):
            group["publisher"].carry_on()

    def _wait_for(self, count):
        while (seen := self.right_frames()) < count:
            time.sleep(0.01)
            until(lambda: self.right_frames() > seen)

    def _replace_one(self):
        if not self.kills.total() % 8:  # dealt, so that even a short run has every kind
            manners = itertools.product(ROLES, ("running", "stopped", "in mid-write"))
            self._deck = [each for each in manners if each != ("subscriber", "in mid-write")]
            self._random.shuffle(self._deck)
        role, manner = self._deck.pop()
        victim, delay = self._rivals[role], self._random.uniform(0, 0.05)
        if manner == "in mid-write":
            victim.tell("die_in_next_write", delay)
        else:
            if manner == "stopped":
                paused = self._random.choice(list(self.lasting.values()))
                for each in (victim, paused):
                    each.stop()
                time.sleep(delay)
                paused.resume()
            time.sleep(delay)
            victim.process.kill()
        assert victim.process.wait(PATIENCE_SEC) == -signal.SIGKILL
        victim.kill()
        self.kills[f"{role} {manner}"] += 1
        self._rivals[role] = self._spares.popleft()
        self._rivals[role].start(role, next(self._lives))
        self._spares.append(self._start())


def soak(setup, spawn, frames, kills, rounds):
    """Measures the lasting processes after each round; the first round is the warm-up."""
    began = time.monotonic()
    run, warm = Soak(setup, spawn, seed=1), {}
    for _ in range(rounds):
        run.run(frames // rounds, kills // rounds)
        pools = run.rest()
        counts = run.lasting["subscriber"].counts()
        print(f"\n{setup.kind}, {time.monotonic() - began:.0f} s, {run.kills.total()} kills: {counts}")
        for role, worker in run.lasting.items():
            used = worker.usage()
            print(f"  {role:10} {used | {'pool_kib': pools[role]}}", flush=True)
            assert pools[role] <= MOST_BLOCKS * max(setup.pool._granularity // 1024, 16)
            assert not growth(warm.setdefault(role, used), used), role
        run.carry_on()
    print(dict(sorted(run.kills.items())))
    assert counts["right"] >= frames
    if setup.backend == "cuda":
        assert counts.get("torn", 0) + counts.get("tear_warnings", 0), "no tear reached the subscriber"


@pytest.mark.timeout(400)  # six processes at full speed starve each newcomer on a busy machine
def test_no_frame_is_wrong_unflagged_whoever_is_stopped_or_killed(shareable, spawn):
    soak(shareable, spawn, frames=1000, kills=8, rounds=2)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_survivors_stay_right_and_flat_through_the_soak(shareable, spawn):
    frames, kills = (20_000, 40) if shareable.kind == "simulated" else (100_000, 100)
    soak(shareable, spawn, frames, kills, rounds=5)
