"""What several black-box tests share, and the files that they read."""

from pathlib import Path

SUPPORT = Path(__file__).parent
