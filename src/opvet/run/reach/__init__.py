"""The map from code to tests: recording what each test reaches, and choosing tests by it."""
