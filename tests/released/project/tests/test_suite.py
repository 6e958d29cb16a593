import os
import unittest


class Suite(unittest.TestCase):
    def test_passes(self):
        assert os.sep

    def test_fails(self):
        assert os.sep == "?"

    def test_flaky(self):
        if not os.path.exists("tried"):
            os.mkdir("tried")
            self.fail("the first try")

    @unittest.skip("needs a card")
    def test_skipped(self):
        pass
