"""The `rlgrad` tab in TensorBoard."""
