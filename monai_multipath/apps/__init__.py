"""Applications built on the toolkit."""
