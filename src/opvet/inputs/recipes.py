"""Sizes and recipes that several families share."""

from opvet.inputs.specs import Recipe

LONG = 4133
"""Past 4,096 by a prime, so that every block size leaves a tail."""
MANY = 2309
"""Enough terms to stall a float16 sum of values near one."""
EVEN = 20_480
"""A multiple of every block size up to 4,096, which leaves no tail."""
VAST = 65_573

# Gradient scaling finds overflow by looking for infinities and NaN in the gradients.
SPOILED_UPSTREAM = Recipe("nonzero", upstream="spoiled")
MIXED = "positive, spiked, sparse, whole"
LONG_ROWS = Recipe(MIXED, upstream="positive")
LONG_COLUMNS = Recipe("positive", upstream="positive")


def forward(first: str, others: str | None = None) -> Recipe:
    return Recipe(first, others, upstream=None)


def each(*patterns: str, others: str | None = None) -> list[Recipe]:
    return [Recipe(pattern, others) for pattern in patterns]


HARD_ROWS = "negative, large, large positive, huge, small, offset, tied, zeros, constant, varied"


def for_rows(others: str | None = None, hard: str = HARD_ROWS) -> list[Recipe]:
    """The recipes for an operator that combines the elements of a row."""
    return [
        *each("normal", hard, others=others),
        forward("spoiled rows, huger, tiny", others),
        SPOILED_UPSTREAM,
    ]
