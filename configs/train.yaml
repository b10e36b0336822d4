defaults:
  - settings
  - model: dpm
  - mining: default
  - solver: default
  - recipe: default
