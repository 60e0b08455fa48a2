"""Random programs of streams, events, views and copies, against a brute-force check of their order.

The check keeps, for each line, the set of all lines before it and of all elements that it touches.
"""

import random
import runpy

import pytest
import torch
from support import races

STREAMS, EVENTS, SHAPE = 4, 3, (6, 8)
DEVICE, PINNED = ["a", "b"], ["p", "q"]


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.before_stream = [set() for _ in range(STREAMS)]
        self.before_event = [set() for _ in range(EVENTS)]
        self.before_host = set()
        self.accesses = []  # (line, elements, writes), of the streams.
        self.racing = set()  # (later line, earlier line)
        steps = [self.compute] * 5 + [self.copy] * 3 + [self.on_host, self.wait_stream] * 2
        steps += [self.record, self.wait_event] * 2 + [self.synchronize]
        for _ in range(30):
            self.stream = self.random.randrange(STREAMS)
            self.random.choice(steps)()

    def view(self, names):
        def span(size):
            start = self.random.randrange(size)
            return f"{start}:{start + self.random.randint(1, 4)}:{self.random.choice([1, 1, 2, 3])}"

        rows, columns = span(SHAPE[0]), span(SHAPE[1])
        forms = [f"[{rows}, {columns}]", f".T[{columns}, {rows}]", f"[:, {columns}]"]
        forms += [f".reshape(-1)[{span(48)}]", f".reshape(12, 4)[{span(12)}, 1::2]"]
        return self.random.choice(names) + self.random.choice(forms)

    def add(self, code, reads=(), writes=(), on_host=False):
        self.lines.append(code if on_host else f"with stream(s[{self.stream}]): {code}")
        line = len(self.lines)
        before = self.before_host if on_host else self.before_stream[self.stream] | self.before_host
        own = [(line, elements(it), False) for it in reads]
        own += [(line, elements(it), True) for it in writes]
        for _, touched, writing in own:
            for earlier, other, wrote in self.accesses:
                if earlier not in before and (writing or wrote) and touched & other:
                    self.racing.add((line, earlier))
        if not on_host:
            self.accesses += own
            self.before_stream[self.stream] = before | {line}

    def compute(self):
        x = self.view(DEVICE)
        if self.random.random() < 0.5:
            self.add(f"{x}.sin()", reads=[x])
        else:
            self.add(f"{x}.{self.random.choice(['add_(1)', 'zero_()'])}", writes=[x])

    def copy(self):
        def run(names):
            start = self.random.randrange(44)
            return f"{self.random.choice(names)}.reshape(-1)[{start}:{start + 4}]"

        device, host, blocks = run(DEVICE), run(PINNED), self.random.random() < 0.15
        to, source = self.random.choice([(device, host), (host, device)])
        code = f"{to}.copy_({source}, non_blocking={not blocks})"
        if not blocks:
            self.add(code, [source], [to])
            return
        self.add(code, [device] * (source is device), [device] * (to is device))
        self.before_host |= self.before_stream[self.stream]
        code = self.lines.pop()
        self.add(code, [host] * (source is host), [host] * (to is host), on_host=True)

    def on_host(self):
        x = self.view(PINNED)
        array = f"n{x}"
        if self.random.random() < 0.5:
            forms = [f"{x}.sum()", f"{x}.tolist()", f"{array}.sum()", f"{array}.tolist()"]
            self.add(self.random.choice(forms), reads=[x], on_host=True)
        else:
            forms = [f"{x}.fill_(1)", f"{array} = 2", f"{array} += 1"]
            self.add(self.random.choice(forms), writes=[x], on_host=True)

    def wait_stream(self):
        other = self.random.randrange(STREAMS)
        self.lines.append(f"s[{self.stream}].wait_stream(s[{other}])")
        self.before_stream[self.stream] = (
            self.before_stream[self.stream] | self.before_stream[other]
        )

    def record(self):
        event = self.random.randrange(EVENTS)
        self.lines.append(f"e[{event}].record(s[{self.stream}])")
        self.before_event[event] = self.before_stream[self.stream]

    def wait_event(self):
        event = self.random.randrange(EVENTS)
        self.lines.append(f"s[{self.stream}].wait_event(e[{event}])")
        self.before_stream[self.stream] = self.before_stream[self.stream] | self.before_event[event]

    def synchronize(self):
        event = self.random.randrange(EVENTS)
        code, finished = self.random.choice(
            [
                (f"s[{self.stream}].synchronize()", self.before_stream[self.stream]),
                (f"e[{event}].synchronize()", self.before_event[event]),
                ("torch.npu.synchronize()", set().union(*self.before_stream)),
            ]
        )
        self.lines.append(code)
        self.before_host |= finished


def elements(view):
    name = view[0]
    numbers = eval(view, {name: torch.arange(48).view(SHAPE)})
    return {(name, number) for number in numbers.flatten().tolist()}


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_the_detector_agrees_with_brute_force(first, tmp_path):
    lines_with_races = 0
    for seed in range(first, first + 50):
        program = Program(seed)
        (path := tmp_path / f"program{seed}.py").write_text("\n".join(program.lines))
        with races() as found:
            names = {name: torch.zeros(SHAPE, device="npu") for name in DEVICE}
            names |= {name: torch.zeros(SHAPE).pin_memory() for name in PINNED}
            names |= {f"n{name}": names[name].numpy() for name in PINNED}
            names["s"] = [torch.npu.default_stream(), *(torch.npu.Stream() for _ in range(3))]
            names["e"] = [torch.npu.Event() for _ in range(EVENTS)]
            torch.npu.synchronize()
            runpy.run_path(str(path), names | {"torch": torch, "stream": torch.npu.stream})
        pairs = {(it.source.line, int(it.detail.rpartition(":")[2])) for it in found}
        assert pairs <= program.racing, f"a false alarm in {path}"
        assert dict(pairs).keys() == dict(program.racing).keys(), f"a miss in {path}"
        lines_with_races += len(dict(pairs))
    assert 50 < lines_with_races < 750
