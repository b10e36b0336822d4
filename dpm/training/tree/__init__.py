"""What is particular to training a tree of parts."""
