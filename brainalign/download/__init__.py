"""Fetch the public data sets, verified, into the place where `fit` looks."""
