"""The maths, as pure functions. T is time, N is slots, B is a batch of samples."""
