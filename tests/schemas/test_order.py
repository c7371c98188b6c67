"""Fails once the model and events.yaml have drifted apart."""

import unittest
from pathlib import Path

import yaml  # type: ignore[import-untyped]
from order import READS


class Manifest(unittest.TestCase):
    def test_it_has_the_schema_of_the_model(self) -> None:
        resources = yaml.safe_load_all(Path("events.yaml").read_text())
        consumer = next(it for it in resources if it["metadata"]["name"] == "shipping")
        self.assertEqual(consumer["spec"]["events"][0]["schemas"][0]["schema"], READS)


if __name__ == "__main__":
    unittest.main()
