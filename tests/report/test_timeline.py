from opvet.report.combine import Part
from opvet.report.timeline import machines
from opvet.results import Result, Status


def ran(name, start, seconds, *cards, status=Status.PASS, **details):
    return Result(name, status, seconds, "", {"start": start, "cards": list(cards), **details})


def layout(*results, parts=()):
    return {
        (machine.name, lane.card): [[(bar.start, bar.result) for bar in row] for row in lane.rows]
        for machine in machines(enumerate(results), parts)
        for lane in machine.lanes
    }


def test_tests_that_share_a_card_get_rows_and_busy_time_counts_once():
    results = [ran("a", 0, 2, "0"), ran("b", 1, 2, "0", "1"), ran("c", 2, 1, "0")]
    assert layout(*results) == {("", "0"): [[(0, 0), (2, 2)], [(1, 1)]], ("", "1"): [[(1, 1)]]}
    assert [lane.busy for lane in machines(enumerate(results), [])[0].lanes] == [3, 2]


def test_workers_shards_and_retries_have_their_own_cards():
    runs = [
        {"status": "fail", "seconds": 1, "start": 0, "cards": ["0"], "worker": "one"},
        {"status": "pass", "seconds": 1, "start": 1, "cards": ["0"], "worker": "two"},
    ]
    twin = {"id": "b", "status": "pass", "details": {"start": 5, "cards": ["0"], "part": "2.json"}}
    results = [ran("a", 1, 1, "0", runs=runs), ran("b", 0, 1, "0", part="1.json", also=[twin])]
    assert layout(*results) == {
        ("one", "0"): [[(0, 0)]],
        ("two", "0"): [[(1, 0)]],
        ("1.json", "0"): [[(0, 1)]],
        ("2.json", "0"): [[(5, 1)]],
    }


def test_an_idle_card_is_shown_and_a_test_that_never_ran_is_not():
    part = Part("run", "passed", details={"devices": ["hip:2", "hip:10"]})
    found = layout(ran("a", 0, 1, "10"), ran("b", 0, 0, attempts=0), parts=[part])
    assert list(found.items()) == [(("", "2"), []), (("", "10"), [[(0, 0)]])]
