"""The maths, as pure functions. T is time, N is environments, B is a batch of samples."""
