"""Latent SVM training of deformable part models."""
