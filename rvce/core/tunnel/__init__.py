"""Many TCP connections over one stream that may be cut. The near end and the relay both run it."""
