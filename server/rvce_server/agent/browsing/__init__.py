"""The far half of `rvce ls` and `rvce cat`. Nothing here writes."""

from rvce.core.messages.browsing import ListFolder, ReadFile
from rvce_server.agent.browsing.listing import list_folder
from rvce_server.agent.browsing.reading import read_file
from rvce_server.agent.context import Handlers

HANDLERS: Handlers = {ListFolder: list_folder, ReadFile: read_file}
