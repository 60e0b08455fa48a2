from foothill.contrib.resampling import PSROIPool
