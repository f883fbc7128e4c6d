"""Runs the work on a cluster: placement, lost work, the journal and progress."""
