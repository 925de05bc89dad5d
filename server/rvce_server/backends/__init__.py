"""The back ends, which decide when and where a job starts."""
