import heapq
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opvet.devices.cards import CPU, Card
from opvet.processes.needs import Need, suitable
from opvet.processes.scheduler import Scheduler, Task


def cards(count, kind="cuda", **fields):
    return [Card(str(n), kind, **fields) for n in range(count)]


def simulate(scheduler, arrivals, check=lambda: None):
    """Run (time, task) pairs, whose work is their true seconds. Return leases and the end."""
    events = [(time, n, task) for n, (time, task) in enumerate(arrivals)]
    heapq.heapify(events)
    leases, now = [], 0
    while events:
        now = events[0][0]
        while events and events[0][0] == now:
            event = heapq.heappop(events)[2]
            scheduler.add(event) if isinstance(event, Task) else scheduler.finish(event)
        for lease in scheduler.start(now):
            leases.append(lease)
            heapq.heappush(events, (now + lease.task.work, -len(leases), lease))
        check()
    return leases, now


needs = st.builds(
    Need,
    cards=st.sampled_from([0, 1, 1, 1, 2, 3, 5, "all"]),
    exclusive=st.sampled_from([False, False, True]),
    memory=st.sampled_from([0, 0, 10, 30, 60, 200]),
    slots=st.sampled_from([1, 1, 2]),
    cpus=st.sampled_from([1, 1, 3]),
    alone=st.sampled_from([False] * 7 + [True]),
    locks=st.frozensets(st.sampled_from("ab"), max_size=2) | st.just(frozenset()),
)
times = st.integers(1, 20)
tasks = st.builds(Task, work=times, need=needs, seconds=times, urgent=st.booleans())


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 30), tasks), max_size=30),
    st.integers(1, 6),
    st.sampled_from([None, 1, 2, 3]),
    st.integers(1, 9),
    st.booleans(),
)
def test_no_card_is_over_capacity_and_no_task_is_lost(arrivals, count, slots, jobs, aligned):
    machine = [Card(str(n), "x", memory=100, position=n if aligned else None) for n in range(count)]
    scheduler = Scheduler(machine, jobs, slots)
    scheduler.expect((task.need, task.seconds) for _, task in arrivals)

    def check():
        running = [lease.task.need for lease in scheduler.running]
        assert sum(min(need.cpus, jobs) for need in running) <= jobs
        assert (
            max(Counter(lock for need in running for lock in need.locks).values(), default=1) == 1
        )
        if any(need.alone or (need.exclusive and need.cards in (0, "all")) for need in running):
            assert len(running) == 1
        for card in machine:
            on_it = [lease.task.need for lease in scheduler.running if card in lease.cards]
            assert sum(need.memory for need in on_it) <= 100
            if any(need.exclusive or not (slots or need.memory) for need in on_it):
                assert len(on_it) == 1
            assert not slots or sum(min(need.slots, slots) for need in on_it) <= slots
        assert running or not scheduler.waiting

    leases, _ = simulate(scheduler, arrivals, check)
    possible = [task for _, task in arrivals if not scheduler.unmet(task.need)]
    assert Counter(lease.task for lease in leases) == Counter(possible)
    assert scheduler.idle
    for lease in leases:
        wanted = lease.task.need.cards
        assert len(lease.cards) == (count if wanted == "all" else wanted)
        if aligned and wanted in (2, 3):
            assert len({card.position // (2 if wanted == 2 else 4) for card in lease.cards}) == 1


@given(needs, st.lists(st.tuples(needs, times, times), min_size=1, max_size=6), st.integers(1, 3))
def test_a_stream_of_other_work_cannot_starve_a_task(need, kinds, slots):
    scheduler = Scheduler(cards(6, memory=200), jobs=8, slots=slots)
    stream = [
        (time, Task(work, other, estimate))
        for time in range(0, 300, 5)
        for other, work, estimate in kinds
    ]
    patient = Task(1, need, urgent=True)
    leases, _ = simulate(scheduler, [*stream, (32, patient)])
    (started,) = (lease.started for lease in leases if lease.task is patient)
    # It waits for a lock's holder, for what was running or borrowed, and for their overrun.
    assert started <= 32 + 3 * 20


def test_short_tasks_borrow_a_reserved_card_and_long_ones_do_not():
    wide = Task(1, Need(2))
    short, long = Task(5, Need(), 5), Task(50, Need(), 50)
    arrivals = [(0, Task(10, Need(), 10)), (1, wide), (1, short), (1, long)]
    starts = {lease.task: lease.started for lease in simulate(Scheduler(cards(2), 2), arrivals)[0]}
    assert (starts[short], starts[wide], starts[long]) == (1, 10, 11)


def test_the_longest_goes_first_and_ties_keep_their_order():
    given = [Task(1, Need(), seconds) for seconds in (1, 9, 1, 5)]
    leases, _ = simulate(Scheduler([CPU], 1), [(0, task) for task in given])
    assert [given.index(lease.task) for lease in leases] == [1, 3, 0, 2]


def test_memory_shares_a_card_when_slots_are_not_set():
    tasks = [(0, Task(1, Need(memory=25))) for _ in range(8)]
    assert simulate(Scheduler(cards(1, memory=100), 8), tasks)[1] == 2


def test_retiring_a_card_returns_what_can_no_longer_run():
    machine = cards(2)
    scheduler = Scheduler(machine, 2)
    pair, everything = Task(1, Need(2)), Task(1, Need("all"))
    scheduler.add(pair)
    scheduler.add(everything)
    assert [task for task, _ in scheduler.retire(machine[0])] == [pair]
    assert [lease.cards for lease in scheduler.start(0)] == [machine[1:]]


@pytest.mark.parametrize(
    ("need", "machine", "expected"),
    [
        (Need(vendor=("amd",)), cards(1, "hip", vendor="hygon"), "other hardware"),
        (Need(vendor=("hip",)), cards(1, "hip", vendor="hygon"), 1),
        (Need(vendor=("hip",)), [*cards(2), *cards(1, "hip")], 1),
        (Need("all"), [*cards(2), *cards(1, "hip")], 2),
        (Need(arch=("sm_90a",)), cards(1, arch="sm_90"), 1),
        (Need(arch=("gfx906",)), cards(1, "hip", arch="gfx90a"), "other hardware"),
        (Need(arch=("gfx906",)), cards(1), "other hardware"),
        (Need(arch=("gfx906",)), [CPU], "other hardware"),
        (Need(arch=("gfx906",)), cards(1, "hip"), "unknown"),
        (Need(memory=9), cards(2, memory=8), "too small"),
        (Need(2), cards(4, partition=True), "too small"),
        (Need(2), [CPU], "too small"),
        (Need(real_cards=True), [CPU], "too small"),
        (Need(4), [Card(str(n), "kunlun", position=n) for n in range(2, 6)], "too small"),
    ],
)
def test_which_cards_suit_a_need(need, machine, expected):
    found = suitable(need, machine)
    assert (len(found) if isinstance(found, list) else found.cause) == expected


def hosts(**counts):
    return [card for name, count in counts.items() for card in cards(count, host=name)]


@given(st.lists(st.tuples(st.integers(0, 30), tasks), max_size=30), st.integers(1, 4))
def test_a_task_stays_on_one_host_while_locks_and_being_alone_span_them(arrivals, jobs):
    scheduler = Scheduler(hosts(a=3, b=2, c=1), dict.fromkeys("abc", jobs))

    def check():
        running = [lease.task.need for lease in scheduler.running]
        locks = [lock for need in running for lock in need.locks]
        assert len(locks) == len(set(locks))
        assert len(running) == 1 or not any(need.alone for need in running)
        assert all(n <= jobs for n in Counter(lease.host for lease in scheduler.running).values())
        assert running or not scheduler.waiting

    leases, _ = simulate(scheduler, arrivals, check)
    assert len(leases) == sum(task.need.cards != 5 for _, task in arrivals)
    assert all(card.host == lease.host for lease in leases for card in lease.cards)


def test_a_host_that_joins_waits_for_a_serial_task_and_one_that_leaves_frees_its_locks():
    scheduler = Scheduler(hosts(a=1), {"a": 1})
    serial, other = Task(1, Need(alone=True, locks=frozenset("x"))), Task(1, Need(0))
    scheduler.add(serial)
    (lease,) = scheduler.start(0)
    scheduler.change_hosts([], hosts(b=1), {"b": 1})
    scheduler.add(other)
    assert not scheduler.start(1)
    assert scheduler.change_hosts(["a"], [], {}) == ([lease], [other])
    scheduler.add(serial)
    assert [lease.host for lease in scheduler.start(2)] == ["b"]


def test_a_host_without_cards_never_stands_in_for_one_with():
    scheduler = Scheduler([*hosts(a=1), Card("cpu", "cpu", host="b")], {"a": 1, "b": 1})
    assert scheduler.unmet(Need(), "b")
    assert not scheduler.unmet(Need(0), "b")
    assert not scheduler.unmet(Need(vendor=("cpu",)))
    scheduler.change_hosts(["a"], [], {})
    assert scheduler.unmet(Need())


def test_a_retry_goes_to_another_host():
    machine = hosts(a=1, b=1)
    scheduler = Scheduler(machine, {"a": 8, "b": 1})
    scheduler.add(Task(1, Need(), avoid=frozenset(machine[:1])))
    assert [lease.host for lease in scheduler.start(0)] == ["b"]
