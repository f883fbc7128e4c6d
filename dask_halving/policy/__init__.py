"""Schedules, promotion and the results table: pure functions over frozen records."""
