from foothill.contrib.resampling import ROIAlign, roi_align
