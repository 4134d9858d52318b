"""`rlgrad-train -m`: planning, running and summing up many jobs."""
