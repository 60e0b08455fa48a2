from foothill.contrib.data import Prefetcher
