from foothill.profiler.one_step import Profile, Singleton
