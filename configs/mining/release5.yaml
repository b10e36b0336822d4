# @package _global_
# Every violating window of the same images, which must not show the class.
mining:
  levels_per_octave: 4
  positive_levels_per_octave: 5
  threshold: -1.002
  max_overlap: null
  per_image: null
  fresh_images: false
  cache_examples: 24000
  cache_per_positive: 9
  cache_memory: 3GB
  converged: 1.05
