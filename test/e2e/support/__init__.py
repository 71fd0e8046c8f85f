"""What the end-to-end tests share: Kafka, the service's process and protocols, and test data."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
