"""The built-in components. Like any plugin, they import only public names."""
