"""What both ends talk about: job specs, statuses, ids, queues and traces. No I/O."""
