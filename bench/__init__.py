"""Benchmarks of cylogit beside the tools that a user would otherwise call."""
