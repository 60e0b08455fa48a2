"""A slow model of the card's caching allocator, and seeded programs to compare Foothill with it.

It keeps only what is in use and what is mapped, and works out the free pieces at every request.
Run as a script, it tries each configuration in a process of its own.
"""

import dataclasses
import math
import multiprocessing
import os
import random

import torch

MIB = 2**20
CAPACITY = 400 * MIB


def up(number, unit):
    return -(-number // unit) * unit


@dataclasses.dataclass(eq=False)
class Segment:
    owner: tuple  # The stream, and whether it is for small blocks.
    size: int
    page: int = 0
    pages: set = dataclasses.field(default_factory=set)
    used: dict = dataclasses.field(default_factory=dict)
    age: int = 0

    def unused(self):
        start = 0
        for offset, size in [*sorted(self.used.items()), (self.size, 0)]:
            if offset > start:
                yield start, offset
            start = offset + size

    def pieces(self):
        """Runs of (start, end, is mapped) that hold no block."""
        for start, end in self.unused():
            while start < end:
                mapped = not self.page or start // self.page in self.pages
                stop = up(start + 1, self.page) if self.page else end
                while stop < end and (stop // self.page in self.pages) == mapped:
                    stop += self.page
                yield start, min(stop, end), mapped
                start = stop

    @property
    def reserved(self):
        return len(self.pages) * self.page if self.page else self.size


@dataclasses.dataclass
class Model:
    padding: int = 32
    max_split: float = math.inf
    waste: int = 20 * MIB
    large_segment: int = 20 * MIB
    divisions: object = lambda size: 0
    fraction: float = 1
    threshold: float = 0
    page: int = 0  # Of large expandable segments.
    alignment: int = 16384
    fails_early: bool = False
    segments: list = dataclasses.field(default_factory=list)
    retries: int = 0

    @property
    def reserved(self):
        return sum(each.reserved for each in self.segments)

    def statistics(self):
        split = (each for each in self.segments if each.used and not each.page)
        return {
            "allocated_bytes.all.current": sum(sum(it.used.values()) for it in self.segments),
            "reserved_bytes.all.current": self.reserved,
            "inactive_split_bytes.all.current": sum(
                it.size - sum(it.used.values()) for it in split
            ),
            "segment.all.current": sum(not each.page for each in self.segments),
            "oversize_segments.current": sum(it.size >= self.max_split for it in self.segments),
            "num_alloc_retries": self.retries,
        }

    def allocate(self, request, stream):
        size = request + self.padding
        parts = self.divisions(size)
        unit = 2 ** int(math.log2(size)) // parts if parts > 1 and size > 512 * parts else 512
        size = up(size, unit)
        owner = stream, size <= MIB
        for each in self.segments:
            each.age += size > MIB
        if not (found := self.reuse(owner, size) or self.obtain(owner, size)):
            return None
        segment, start, end = found
        if self.page and size >= 2 * MIB and up(start, self.alignment) + size <= end:
            start = up(start, self.alignment)
        spare = end - start - size
        splits_finely = size <= MIB or self.page
        whole = spare < 512 if splits_finely else spare <= MIB or size >= self.max_split
        segment.used[start] = end - start if whole else size
        return segment, start

    def free(self, segment, start):
        del segment.used[start]
        segment.age = 0

    def reuse(self, owner, size):
        fitting = []
        for order, segment in enumerate(self.segments):
            pieces = list(segment.pieces()) if segment.owner == owner else []
            for start, end, mapped in pieces:
                if mapped and end - start >= size:
                    reach = next((to for at, to, _ in pieces if at == end), end) - start
                    fitting.append((end - start, order, start, reach))
        fitting.sort()
        while self.page and len(fitting) > 1 and fitting[1][3] < fitting[0][3]:
            del fitting[0]
        if not fitting:
            return None
        length, order, start, _ = fitting[0]
        if length >= (self.max_split if size < self.max_split else size + self.waste):
            return None
        return self.segments[order], start, start + length

    def obtain(self, owner, size):
        if self.threshold:
            self.collect()
        if self.fails_early and self.reserved + self.segment_size(size) > CAPACITY:
            return None
        if found := self.map(owner, size):
            return found
        if self.drop_oversize(owner, size) and (found := self.map(owner, size)):
            return found
        self.retries += 1
        self.empty_cache()
        return self.map(owner, size)

    def segment_size(self, size):
        if size <= MIB:
            return 2 * MIB
        return self.large_segment if size < 10 * MIB else up(size, 2 * MIB)

    def map(self, owner, size):
        length = self.segment_size(size)
        if (
            self.fraction < 1 or not self.page
        ) and self.reserved + length > self.fraction * CAPACITY:
            return None
        if not self.page:
            self.segments.append(Segment(owner, length))
            return self.segments[-1], 0, length
        for segment in (each for each in self.segments if each.owner == owner):
            for start, end in segment.unused():
                if end - start >= size:
                    return self.map_pages(segment, start, size)
        page = 2 * MIB if size <= MIB else self.page
        self.segments.append(Segment(owner, up(CAPACITY * 9 // 8, page), page))
        return self.map_pages(self.segments[-1], 0, size)

    def map_pages(self, segment, start, size):
        for at, to, mapped in list(segment.pieces()):
            if not mapped and start <= at < start + size:
                pages = range(
                    at // segment.page, up(min(to, start + size), segment.page) // segment.page
                )
                if self.reserved + len(pages) * segment.page > CAPACITY:
                    return None
                segment.pages.update(pages)
        return segment, start, next(to for at, to, _ in segment.pieces() if at == start)

    def empty_cache(self):
        for segment in self.segments:
            for start, end in segment.unused() if segment.page else ():
                first = up(start, segment.page) // segment.page
                segment.pages -= set(range(first, end // segment.page))
        self.segments = [it for it in self.segments if it.used]

    def drop_oversize(self, owner, size):
        idle = [it for it in self.segments if it.owner == owner and not it.used]
        idle = sorted((it for it in idle if it.size >= self.max_split), key=lambda it: it.size)
        dropped = 0
        for segment in [it for it in idle if it.size >= size][:1] or idle[::-1]:
            if dropped < size:
                dropped += segment.size
                self.segments.remove(segment)
        return dropped >= size

    def collect(self):
        while self.reserved > self.threshold * self.fraction * CAPACITY:
            if not (idle := [it for it in self.segments if not it.used and not it.owner[1]]):
                return
            mean = sum(each.age for each in idle) / len(idle)
            self.segments = [it for it in self.segments if it not in idle or it.age < mean]


CONFIGURATIONS = {
    "": {},
    "max_split_size_mb:32": {"max_split": 32 * MIB},
    "max_split_size_mb:24,max_non_split_rounding_mb:50": {"max_split": 24 * MIB, "waste": 50 * MIB},
    "large_segment_size_mb:64": {"large_segment": 64 * MIB},
    "roundup_power2_divisions:4": {"divisions": lambda size: 4},
    "roundup_power2_divisions:[4:8, 8:1, >:2]": {
        "divisions": lambda size: 8 if size < 8 * MIB else 1 if size < 16 * MIB else 2
    },
    "per_process_memory_fraction:0.75,garbage_collection_threshold:0.5": {
        "fraction": 0.75,
        "threshold": 0.5,
    },
    "throw_on_npumalloc_oom:True": {"fails_early": True},
    " expandable_segments: True, ": {"page": 20 * MIB},
    "expandable_segments:True,segment_size_mb:32,base_addr_aligned_kb:0": {
        "page": 32 * MIB,
        "alignment": 1,
    },
    "expandable_segments:True,per_process_memory_fraction:0.5": {"page": 20 * MIB, "fraction": 0.5},
}


def compare(text, options, seed):
    os.environ["PYTORCH_NPU_ALLOC_CONF"] = text
    model, chance, held, failures = Model(**options), random.Random(seed), [], 0
    streams = [torch.npu.current_stream(), torch.npu.Stream()]
    for step in range(600):
        if chance.random() < 0.01:
            torch.npu.empty_cache()
            model.empty_cache()
        elif held and chance.random() < len(held) / 60:
            model.free(*held.pop(chance.randrange(len(held)))[1])
        else:
            size = chance.choice(
                [
                    MIB - 32,
                    MIB,
                    10 * MIB - 544,
                    *[chance.randint(1, top) for top in (4096, MIB, 12 * MIB, 40 * MIB, 120 * MIB)],
                ]
            )
            stream = int(chance.random() < 0.2)
            place = model.allocate(size, stream)
            try:
                with torch.npu.stream(streams[stream]):
                    held.append((torch.empty(size, dtype=torch.uint8, device="npu"), place))
                assert place, (text, step)
            except torch.OutOfMemoryError:
                assert not place, (text, step)
                failures += 1
        expected, actual = model.statistics(), torch.npu.memory_stats()
        assert {key: actual[key] for key in expected} == expected, (text, step, expected)
    assert 0 < failures == torch.npu.memory_stats()["num_ooms"]


if __name__ == "__main__":
    for seed, (text, options) in enumerate(CONFIGURATIONS.items(), int(os.environ.get("SEED", 0))):
        process = multiprocessing.get_context("fork").Process(
            target=compare, args=(text, options, seed)
        )
        process.start()
        process.join()
        assert process.exitcode == 0
