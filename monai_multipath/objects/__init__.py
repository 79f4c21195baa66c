"""From maps or marks to objects: separating, measuring and outlining them."""
