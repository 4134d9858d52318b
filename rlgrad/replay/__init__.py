"""Recording a function of tensors once, and replaying it without Python's cost for each operator.

`replayer` decides when, `tape` watches a plain call, and `cpu` and `cuda` turn it into a program.
"""
