"""A digest of the package's source. It needs no JAX, and so neither does opening a result."""

import hashlib
from pathlib import Path

FILES = sorted(Path(__file__).parent.parent.rglob("*.py"))
SOURCE: str = hashlib.sha256(b"".join(map(Path.read_bytes, FILES))).hexdigest()
