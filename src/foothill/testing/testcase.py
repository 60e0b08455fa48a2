"""`torch_npu.testing.testcase`."""

import contextlib
import os
import random
import re
import sys
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator
from numbers import Number
from pathlib import Path
from typing import Any

import expecttest
import torch

from foothill._files import write_whole
from foothill.testing import comparison
from foothill.testing.common_utils import set_npu_device

__all__ = ["TestCase", "run_tests"]


def run_tests() -> None:
    """Runs the main module's tests. With IN_CI=1 it also writes XML reports, if it can."""
    runner = None
    if os.environ.get("IN_CI") == "1":
        try:
            import xmlrunner  # type: ignore[import-not-found]
        except ImportError:
            warnings.warn("IN_CI=1 needs the package unittest-xml-reporting for XML", stacklevel=2)
        else:
            runner = xmlrunner.XMLTestRunner(output="test-reports")
    unittest.main(argv=sys.argv, testRunner=runner)


class TestCase(expecttest.TestCase):
    precision = 1e-5
    exact_dtype = False
    maxDiff = None
    npu_device: str

    def __init__(self, method_name: str = "runTest") -> None:
        super().__init__(method_name)

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)

    def _fail_on(self, mismatch: str | None, message: object) -> None:
        __tracebackhide__ = True
        if mismatch is not None:
            self.fail(f"{mismatch} : {message}" if message else mismatch)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Passes if all but a fraction `prec` of the elements are within `prec`.

        They must all be so absolutely, or all relatively. Half types use `prec16`.
        """
        self._fail_on(comparison.Relative(prec, prec16, auto_trans_dtype).mismatch(x, y), message)

    def assertEqual(
        self,
        x: Any,
        y: Any,
        prec: float | str | None = None,
        message: str | None = "",
        allow_inf: bool | None = False,
        exact_dtype: bool | None = None,
    ) -> None:
        """Compares numbers, tensors and containers of them, within the absolute `prec`."""
        prec, message = self._precision_and_message(prec, message)
        exact_dtype = self.exact_dtype if exact_dtype is None else exact_dtype
        compare = comparison.Absolute(prec, bool(allow_inf), exact_dtype)
        self._fail_on(compare.mismatch(x, y), message)

    def assertNotEqual(
        self, x: Any, y: Any, prec: float | str | None = None, message: str | None = ""
    ) -> None:
        prec, message = self._precision_and_message(prec, message)
        if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor):
            differ = comparison.differ_by(x, y, prec)
        elif all(isinstance(side, Number | torch.Tensor) for side in (x, y)):
            differ = not abs(x - y) < prec
        else:
            differ = comparison.Absolute(0, allow_inf=True).mismatch(x, y) is not None
        self._fail_on(None if differ else f"{x!r} and {y!r} do not differ by {prec}", message)

    def _precision_and_message(
        self, prec: float | str | None, message: str | None
    ) -> tuple[float, str | None]:
        if isinstance(prec, str):
            return self.precision, prec
        return self.precision if prec is None else prec, message

    def assertAlmostEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        places: int | None = None,
        msg: str | None = None,
        delta: float | None = None,
        allow_inf: bool | None = None,
    ) -> None:
        self.assertEqual(x, y, delta if places is None else 10**-places, msg, allow_inf)

    def assertTensorsSlowEqual(
        self, x: torch.Tensor, y: torch.Tensor, prec: float | None = None, message: str = ""
    ) -> None:
        self.assertEqual(x, y, prec, message)

    def assertObjectIn(self, obj: object, iterable: Iterable[object]) -> None:
        self.assertTrue(any(obj is each for each in iterable), "object not found in iterable")

    def assertWarns(self, call_fn: Callable[[], object], msg: str = "") -> None:  # type: ignore[override]
        with _caught_warnings() as caught:
            call_fn()
        self._fail_on(None if caught else "nothing warned", msg)

    def assertNotWarn(self, call_fn: Callable[[], object], msg: str = "") -> None:
        with _caught_warnings() as caught:
            call_fn()
        self._fail_on(f"unexpected warning: {caught[0].message}" if caught else None, msg)

    @contextlib.contextmanager
    def maybeWarnsRegex(self, category: type[Warning], regex: str = "") -> Iterator[None]:
        """Allows warnings of this category that match, and fails on any other."""
        with _caught_warnings() as caught:
            warnings.filterwarnings("ignore", message=regex, category=category)
            yield
        self._fail_on(f"unexpected warning: {caught[0].message}" if caught else None, "")

    def assertExpectedRaises(
        self,
        exc_type: type[BaseException],
        call_fn: Callable[..., object],
        *args: Any,
        subname: str | None = None,
        **kwargs: Any,
    ) -> None:
        with self.assertRaises(exc_type) as raised:
            call_fn(*args, **kwargs)
        self._assert_expected(str(raised.exception), subname)

    def assertExpectedStripMangled(self, s: str, subname: str | None = None) -> None:
        self._assert_expected(re.sub(r"__torch__[^ ]+", "", s), subname)

    def _assert_expected(self, text: str, subname: str | None) -> None:
        """Compares with expect/<class>.<test>[-<subname>].expect, beside the test's file."""
        name = f"{type(self).__name__}.{self._testMethodName}{f'-{subname}' if subname else ''}"
        folder = Path(sys.modules[type(self).__module__].__file__ or "").parent
        path = folder / "expect" / f"{name}.expect"
        if os.environ.get("EXPECTTEST_ACCEPT"):
            path.parent.mkdir(exist_ok=True)
            write_whole(path, text.encode())
        if not path.exists():
            self.fail(f"{path} is missing; EXPECTTEST_ACCEPT=1 would write {text!r} there")
        self.assertMultiLineEqual(path.read_text(), text)

    def genSparseTensor(
        self,
        size: Iterable[int],
        sparse_dim: int,
        nnz: int,
        is_uncoalesced: bool,
        device: torch.device | str = "cpu",
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A random sparse tensor, and copies of its indices and values."""
        size = list(size)
        indices = (torch.rand(sparse_dim, nnz) * torch.tensor(size[:sparse_dim])[:, None]).long()
        values = torch.randn(nnz, *size[sparse_dim:])
        if is_uncoalesced:
            indices, values = indices.repeat(1, 2), torch.cat([values, torch.randn_like(values)])
        sparse = torch.sparse_coo_tensor(indices, values, size, check_invariants=True)
        sparse = (sparse if is_uncoalesced else sparse.coalesce()).to(device)
        return sparse, sparse._indices().clone(), sparse._values().clone()

    def safeCoalesce(self, t: torch.Tensor) -> torch.Tensor:
        coalesced = t.coalesce()
        self.assertEqual(coalesced.to_dense(), t.to_dense())
        return coalesced

    def safeToDense(self, t: torch.Tensor) -> torch.Tensor:
        return self.safeCoalesce(t).to_dense()


@contextlib.contextmanager
def _caught_warnings() -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught
