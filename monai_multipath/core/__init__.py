"""What describes a model and a job: settings, options, notes and the installed bundles."""
