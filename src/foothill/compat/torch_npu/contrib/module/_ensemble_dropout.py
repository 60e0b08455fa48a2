from foothill.contrib.dropout import NpuPreGenDropout
