"""What a run leaves behind and shows: its folder, its metrics and its console output."""
