from foothill.contrib.dropout import NpuCachedDropout, NpuPreGenDropout

NpuFairseqDropout = NpuCachedDropout
