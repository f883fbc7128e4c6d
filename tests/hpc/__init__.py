"""Lost workers, checkpoints and batch systems, tried on real processes."""
