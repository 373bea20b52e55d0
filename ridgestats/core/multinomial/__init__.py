"""The multinomial model, with no reference class."""
