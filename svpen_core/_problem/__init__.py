"""What is to be solved: parameters, observations, options, and the file that states them."""
