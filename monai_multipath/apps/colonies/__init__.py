"""Counting colonies and plaques on plates."""
