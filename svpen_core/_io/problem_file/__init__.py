"""From a TOML problem file to a `Problem`."""
