"""The receiver's half of a sync: plan, stage, verify and commit."""
