"""Tables and arrays, as people really save them."""
