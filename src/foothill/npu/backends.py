"""The cache of a card's FFT plans. Here there are none to keep, so it stays empty."""


class _PlanCache:
    max_size = 10

    @property
    def size(self) -> int:
        return 0

    def clear(self) -> None:
        pass


fft_plan_cache = _PlanCache()
