"""What a report costs the program: the same work, with a journal and without."""

import torch
from bench_models import resnet
from harness import Case

from foothill.report.journal import Collector
from foothill.report.model import Kind


def case(family, name, work, syncs):
    def reported(read=False):
        # Every call starts a journal, which a real run does once.
        collector = Collector()
        try:
            work()
            return collector.read("", False, 0) if read else None
        finally:
            collector.finish()

    def check():
        run = reported(read=True)
        assert sum(it.count for it in run.findings if it.kind is Kind.SYNC) == syncs
        assert run.memory
        return run.verdict()

    return Case(family, name, reported, {"no report": work}, check)


def resnet_step():
    model, optimizer, (images, labels) = resnet("npu")
    optimizer.zero_grad()
    # The cost is for each operator, so a small batch shows it best.
    loss = model(images[:2], labels=labels[:2]).loss
    loss.backward()
    optimizer.step()
    return loss.item()


def only_findings():
    value = torch.ones((), device="npu")
    for _ in range(10_000):
        value.item()


def cases():
    yield case("reporting a training step", "ResNet-50, batch 2", resnet_step, syncs=1)
    resnet.cache_clear()
    yield case(
        "reporting nothing but findings", "10,000 calls of item()", only_findings, syncs=10_000
    )
