"""The agent's code on its way to the far end: packing, installing and starting it."""
