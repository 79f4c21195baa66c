"""Finding dishes, wells and rectangular plates in a photo."""
