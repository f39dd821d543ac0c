"""The IEC 61850 bench: Sampled Values out, GOOSE in. See docs/iec61850.md."""

from rig.errors import require_extra

require_extra("open61850", "iec61850", "A Sampled Values and GOOSE bench")
