"""The checks that fail a test or a run: fixed limits, and regressions against a reference."""
