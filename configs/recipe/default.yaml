# @package _global_
# The defaults of dpm.Recipe.
{}
