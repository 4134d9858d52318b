"""Playing the environments to collect the experience for an update."""
