"""Sizes and value plans that several families share."""

from opvet.inputs.specs import ValuePlan

LONG = 4133
"""Past 4,096 by a prime, so that every block size leaves a tail."""
MANY = 2309
"""Enough terms to stall a float16 sum of values near one."""
EVEN = 20_480
"""A multiple of every block size up to 4,096, which leaves no tail."""
VAST = 65_573

# Gradient scaling finds overflow by looking for infinities and NaN in the gradients.
NON_FINITE_UPSTREAM = ValuePlan("nonzero", upstream="spoiled")
MIXED = "positive, spiked, sparse, whole"
LONG_ROWS = ValuePlan(MIXED, upstream="positive")
LONG_COLUMNS = ValuePlan("positive", upstream="positive")


def forward(first: str, others: str | None = None) -> ValuePlan:
    return ValuePlan(first, others, upstream=None)


def each(*patterns: str, others: str | None = None) -> list[ValuePlan]:
    return [ValuePlan(pattern, others) for pattern in patterns]


HARD_ROWS = "negative, large, large positive, huge, small, offset, tied, zeros, constant, varied"


def for_rows(others: str | None = None, hard: str = HARD_ROWS) -> list[ValuePlan]:
    """The value plans for an operator that combines the elements of a row."""
    return [
        *each("normal", hard, others=others),
        forward("spoiled rows, huger, tiny", others),
        NON_FINITE_UPSTREAM,
    ]
