"""`rlgrad-train -m`: what rlgrad adds around Hydra's sweepers and launchers."""
