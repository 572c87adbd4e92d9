"""Drawn pictures and simulated EEG."""
