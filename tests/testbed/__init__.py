"""Real kernels and a real Kubernetes node to test against; see CONTRIBUTING.md."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CHART = REPOSITORY / "deploy/chart"
