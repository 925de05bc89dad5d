"""The runner: one for every back end. It outlives the link, the agent and the scheduler."""
