"""The stages of one pull request, and their one verdict."""
