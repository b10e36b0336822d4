"""What is particular to training a star model."""
