"""`opvet run`: test suites, spread over every card."""
