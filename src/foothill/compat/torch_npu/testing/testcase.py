from foothill.testing.testcase import TestCase, run_tests
