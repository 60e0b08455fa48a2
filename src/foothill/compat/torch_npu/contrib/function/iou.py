from foothill.contrib.boxes import npu_ciou, npu_diou, npu_giou, npu_iou

npu_ptiou = npu_iou
