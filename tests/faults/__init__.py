"""Plausible mistakes, planted one at a time to show that the tests can fail."""
