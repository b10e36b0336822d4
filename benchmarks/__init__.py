"""Timings and comparisons with peers. None of this is part of the package."""
