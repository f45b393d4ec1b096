"""The soft sensor: u where no sensor is."""
