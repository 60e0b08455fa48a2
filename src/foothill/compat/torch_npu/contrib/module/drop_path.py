from foothill.contrib.dropout import NpuDropPath
