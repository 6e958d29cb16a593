"""The summary lines that Paddle's CI reads.

They give the count and the time of one-card, two-card and all-card tests, and the time of reruns.
"""

from collections import defaultdict
from collections.abc import Iterable

from opvet.results import Report


def summary(report: Report) -> list[str]:
    counts = {"1": 0, "2": 0, "-1": 0}
    spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for result in report.results:
        if result.details["attempts"]:
            needs = result.details["needs"]
            group = "-1" if needs == "all" else str(max(needs, 1))
            counts[group] = counts.get(group, 0) + 1
            runs = result.details.get("runs") or [{**result.details, "seconds": result.seconds}]
            for index, run in enumerate(runs):
                spans["Rerun" if index else group].append((run["start"], run["seconds"]))
    values: dict[str, object] = {
        f"{'Exclusive' if group == '-1' else f'{group}_Cards'}_TestCases_Count": count
        for group, count in counts.items()
    }
    for group in (*counts, "Rerun"):
        values[f"{group}_TestCases_Total_Time"] = f"{round(_busy(spans[group]))}s"
    return [f"ipipe_log_param_{key}: {value}" for key, value in values.items()]


def _busy(spans: Iterable[tuple[float, float]]) -> float:
    """Return the seconds in which any was running. There are no phases to time."""
    total = reached = 0.0
    for start, seconds in sorted(spans):
        total += max(0.0, start + seconds - max(start, reached))
        reached = max(reached, start + seconds)
    return total
