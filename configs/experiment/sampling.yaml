# @package _global_
# Which regions should a classifier describe? Plain SIFT and the plain pyramid match, on three samplings.
folds: loo
root_sift: false
spatial_levels: 1
mirror: false
branches: 10
depth: 3
sharpness: 3
count_power: 1
variants:
  dense: {samplers: [dense], patch_sizes: [8], stride: 8}
  harris_affine: {samplers: [harris_affine]}
  harris_affine+mser: {samplers: [harris_affine, mser]}
