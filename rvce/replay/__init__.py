"""From a stored trace to what it means, and to a page, Perfetto's JSON or text. No link is used."""
