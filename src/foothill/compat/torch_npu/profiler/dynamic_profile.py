from foothill.profiler.dynamic import init, set_state, start, step
