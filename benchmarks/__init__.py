"""Timings, each beside its baseline in one run. They are not tests."""
