"""Labelled data sets: folder layouts, folds and ground truth."""
