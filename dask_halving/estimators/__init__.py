"""The public searches: they store arguments, validate, wire up and delegate."""
