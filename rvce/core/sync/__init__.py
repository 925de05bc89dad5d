"""One engine for both directions: scan, plan, send, stage, verify, rename."""
