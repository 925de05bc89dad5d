"""One run at the near end: its plan, its journal and its protocol."""
