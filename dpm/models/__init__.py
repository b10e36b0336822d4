"""Models as users hold them: the detector of stars or trees, and the files of every kind."""
