# @package _global_
# A mixture of roots with parts, shaped by the data.
{}
