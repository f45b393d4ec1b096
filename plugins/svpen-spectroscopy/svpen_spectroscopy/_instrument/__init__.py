"""What an instrument does to the light: axis, slit, modulation, baseline and fringes."""
