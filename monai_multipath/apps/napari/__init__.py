"""The napari plugin. Only ``widget`` imports napari."""
