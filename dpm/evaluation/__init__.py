"""Scoring detections against labelled images."""
