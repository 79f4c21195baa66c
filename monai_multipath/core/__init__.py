"""What every layer needs: errors, safe writing, model settings and the running config."""
