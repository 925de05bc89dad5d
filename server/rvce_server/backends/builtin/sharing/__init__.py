"""One queue for several accounts on one machine. Each job still runs under its owner's launcher."""
