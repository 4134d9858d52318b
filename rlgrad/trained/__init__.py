"""Using a trained agent: loading, scoring, acting and exporting."""
