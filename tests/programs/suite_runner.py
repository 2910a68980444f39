"""Runs rdma-core's run_tests.py unmodified, and writes each test's result in results.json.

Usage: suite_runner.py DIRECTORY/run_tests.py [ARGUMENT]...
"""

from __future__ import annotations

import json
import runpy
import sys
import unittest
from pathlib import Path


class RecordingResult(unittest.TextTestResult):
    def startTestRun(self) -> None:
        self.results: dict[str, str] = {}

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self.results[test.id()] = "skipped"

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.results[test.id()] = "passed"

    def stopTestRun(self) -> None:
        for test, _ in self.errors + self.failures:
            self.results[getattr(test, "test_case", test).id()] = "failed"
        Path("results.json").write_text(json.dumps(self.results))


if __name__ == "__main__":
    unittest.TextTestRunner.resultclass = RecordingResult
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
