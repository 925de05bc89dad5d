"""The stated limits. Each is far above real use, and passing one is refused at once."""

FRAME_BYTES = 16 << 20  # one message, before and after compression
DESCRIPTION_BYTES = 1 << 20
PATH_BYTES = 4000
PATH_DEPTH = 200
ENTRIES = 5_000_000  # files, folders and links in one manifest
TASKS = 100_000
FILE_BYTES = 16 << 40
NAMED_JOBS = 200
