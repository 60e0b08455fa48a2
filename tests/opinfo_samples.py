"""PyTorch's own samples of its operators."""

from torch.testing._internal import common_utils
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core

__all__ = ["op_db"]

# It searches the stack for a TestCase to label failures with. There is none here, and the search
# takes several times as long as an operator's test.
common_utils.extract_test_fn = core.extract_test_fn = lambda: None
