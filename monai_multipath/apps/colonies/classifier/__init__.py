"""The false-positive classifier, which rescores each detection."""
