import pytest

from foothill.report.journal import Collector


@pytest.fixture
def findings():
    """Gives the operator and the text of each finding of one kind since the test began."""
    collector = Collector()
    yield lambda kind: [
        (it.operator, it.detail) for it in collector.read("", False, 0).findings if it.kind is kind
    ]
    collector.finish()
