"""The runner on hosts that come and go at random, with no process behind its tests."""

import random
from collections import Counter
from dataclasses import dataclass

import pytest

from opvet.devices.cards import Card, Host, Machine
from opvet.processes.executor import HostChanges
from opvet.processes.needs import Need
from opvet.processes.pool import ProcessExit
from opvet.processes.quarantine import quarantine
from opvet.results import Status
from opvet.run import model
from opvet.run.dispatcher import RunDispatcher
from opvet.run.executor import Judged
from opvet.run.plan import Plan
from opvet.run.selection import Rules, Selection
from opvet.run.settings import Settings


@dataclass(eq=False, kw_only=True)
class Plain(model.Test):
    launch = judge = None


def host(name):
    return Host(name, Machine([Card(str(n), "x", host=name) for n in range(2)]), 2)


def suite(draw):
    tests = [Plain(id=f"free{n}", need=Need(draw.choice([0, 1, 2]))) for n in range(5)]
    for group in "pq":
        base = Plain(id=f"{group}_base")
        up = Plain(id=f"{group}_up", after=[base], setups=[base])
        down = Plain(id=f"{group}_down")
        users = [
            Plain(id=f"{group}{n}", after=[up], setups=[up], cleanups=[down]) for n in range(4)
        ]
        down.after += users
        tests += [base, up, *users, down]
    return tests


class Stormy:
    """Both the executor and the listener. A test passes only where its setups have."""

    def __init__(self, draw, failures, tests):
        self.draw, self.failures = draw, failures
        self.tests = {test.id: test for test in tests}
        self.made = {name: set() for name in "abc"}
        self.running, self.counted, self.results = {}, Counter(), []
        self.losses = draw.randrange(6)

    def send(self, host, number, order):
        test, attempt = self.tests[order.test.id], order.attempt
        assert self.made[host] >= set(test.setups)
        self.running[number] = host, test, attempt

    def wait(self, seconds):
        number = self.draw.choice(list(self.running))
        host, test, attempt = self.running.pop(number)
        self.counted[test.id] += attempt.keep_coverage
        status = Status.FAIL if self.draw.random() < self.failures else Status.PASS
        if status is Status.PASS:
            self.made[host].add(test)
        report = model.ProcessReport([model.Verdict(test.id, status)])
        return [(number, Judged(ProcessExit(0, 1), report))]

    def host_changes(self):
        if not self.losses or not self.made or self.draw.random() < 0.7:
            return None
        self.losses -= 1
        del self.made[name := self.draw.choice(list(self.made))]
        self.running = {n: each for n, each in self.running.items() if each[0] != name}
        joined = [host(name)] * self.draw.randrange(2)
        self.made |= {each.name: set() for each in joined}
        return HostChanges([name], joined)

    def result(self, job, result):
        self.results.append(result)
        return result

    def over(self, *_):
        pass

    tick = stop_all = over


@pytest.mark.parametrize("failures", [0, 0.2])
def test_each_test_gets_one_result_and_runs_beside_its_setups(tmp_path, failures):
    causes = Counter()
    for seed in range(100):
        draw = random.Random(seed)
        tests = suite(draw)
        executor = Stormy(draw, failures, tests)
        plan = Plan(tests, Selection(), Rules([], ()), Settings(), {})
        with quarantine(tmp_path) as logs:
            RunDispatcher(plan, executor, list(map(host, "abc")), logs, executor).run()
        assert sorted(result.id for result in executor.results) == sorted(test.id for test in tests)
        for result in executor.results:
            assert (
                executor.counted[result.id]
                == result.details["attempts"]
                >= (not result.status.fails)
            )
            causes[result.message.partition(" p_")[0].partition(" q_")[0]] += 1
    expected = {"", "a worker was lost, and it has nowhere to run", "not run: its setup"}
    # A card that keeps failing earns its tests a second opinion.
    rarer = {"3 workers were lost while it ran", "passed at attempt 2, after: "}
    assert expected <= set(causes) <= expected | rarer
