"""Discovery on dense grids in one or two space dimensions, with coupled or complex fields."""
