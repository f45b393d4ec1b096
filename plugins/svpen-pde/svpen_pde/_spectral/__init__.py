"""The discretisation that runs an equation forward on the unit square."""
