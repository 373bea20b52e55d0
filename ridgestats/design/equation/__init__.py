"""The linear predictor as plain Python in the data's variables, with nothing left to learn."""
