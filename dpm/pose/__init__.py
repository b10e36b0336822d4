"""Pictorial structures: trees of parts on springs, matched exactly."""
