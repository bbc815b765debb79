"""Deterministic Bayesian inference for latent Gaussian models."""
