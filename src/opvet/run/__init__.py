"""Run test suites on every card.

`needs`, `scheduler`, `processes` and `guest.launcher` know nothing of tests.
"""
