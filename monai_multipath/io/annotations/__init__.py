"""Reading and writing masks, outlines, boxes and points."""
