"""Users' files: images, labels, annotations, folder layouts, folds and the data check."""
