from foothill.distributed.pipelining import pipeline
