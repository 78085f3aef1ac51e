"""Where the shipped notebooks and params are."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return inside if (inside := package / "shipped" / folder).is_dir() else package.parent / folder
