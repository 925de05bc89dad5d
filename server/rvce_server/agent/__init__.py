"""The agent: the process that SSH starts, which serves requests until the link ends."""
