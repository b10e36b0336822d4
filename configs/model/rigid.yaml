# @package _global_
# One template and a linear SVM, after Dalal and Triggs (CVPR 2005).
model:
  components: 1
  parts: 0
