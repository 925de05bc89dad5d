#!/bin/sh
exec "$RVCE_ASKPASS_PYTHON" -I -S "${0%.sh}.py" "$@"
