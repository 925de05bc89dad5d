"""Keeping state on disk: durable writes, records, journals and locks."""
