"""What an equation is made of: terms, a source class and boundary conditions."""
