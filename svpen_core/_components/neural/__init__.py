"""The networks of the SVPEN paper. Only a network that is built or trained imports torch."""
