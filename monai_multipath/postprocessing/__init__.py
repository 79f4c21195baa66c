"""From the network's maps to labelled objects."""
