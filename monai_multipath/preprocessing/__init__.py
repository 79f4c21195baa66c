"""From an image to the network's input on the working grid."""
