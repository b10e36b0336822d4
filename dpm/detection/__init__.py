"""Mixtures of star models: their weights, their scores, and the boxes that follow."""
