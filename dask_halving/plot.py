"""Pictures of a fitted search."""
