"""What every layer needs: errors, options, safe writing and a model's settings."""
