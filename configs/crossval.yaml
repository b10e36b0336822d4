defaults:
  - settings
  - experiment: null
