- name: avg_pool2d_divisor_range
  operators: avg_pool2d
  generation: aclop
  when: $divisor_override < 0 || $divisor_override > 255
  says: divisor_override must be from 1 to 255
  fix: Leave divisor_override out, and scale the result.
  code: ERR01003
  evidence: source
  source: AvgPool2dKernelNpu.cpp
  breaks: F.avg_pool2d(h(1, 1, 4, 4), 2, divisor_override=256)
  keeps: F.avg_pool2d(h(1, 1, 4, 4), 2, divisor_override=255)
