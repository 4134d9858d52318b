"""Using a trained agent: loading, acting and exporting."""
