"""What a rung means: fitting, streaming, scoring, and the fast paths."""
