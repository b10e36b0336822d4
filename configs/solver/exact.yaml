# @package _global_
# The plain hinge loss, to voc-release5's tolerance.
solver:
  smoothing: 0.001
  tolerance: 1.0e-5
  steps: 1000
  corrections: 100
