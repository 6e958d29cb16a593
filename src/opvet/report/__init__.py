"""Writers that turn a report into terminal text, JSON, JUnit and HTML."""
