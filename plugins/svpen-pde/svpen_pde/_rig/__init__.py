"""Linear transport as a real rig shows it, fitted to fixed sensors one frequency at a time."""
