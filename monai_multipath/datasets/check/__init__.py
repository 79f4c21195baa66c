"""The data check, which reads every file once before training."""
