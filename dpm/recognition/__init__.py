"""Classifying images and regions: correlatons, and the pyramid match."""
