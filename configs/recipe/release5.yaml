# @package _global_
# pascal_train of voc-release5, with its constants for VOC.
defaults:
  - /mining/release5@_global_
  - /solver/exact@_global_
  - _self_
model:
  components: 3
  context: 0
recipe:
  C: 0.001
  overlap: 0.7
  box_overlap: 0.7
  box_ridge: 0
  voting: 0
  held_out: 0
  adapt: false
  stages:
    warped: {images: null, relabelings: 1, rounds: 1, passes: 1}
    aligned: {images: 200, relabelings: 4, rounds: 3, passes: null}
    mixture: {images: 200, relabelings: 1, rounds: 5, passes: null}
    parts: {images: 200, relabelings: 8, rounds: 10, passes: null}
    final: {images: null, relabelings: 0, rounds: 5, passes: null, verify: false}
