"""Descriptions of images."""
