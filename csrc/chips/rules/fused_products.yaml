# Products with transposes fused in.

- name: transpose_batchmatmul_bias
  operators: npu_transpose_batchmatmul
  chips: [A2, A3, 950]
  when: $bias.given()
  says: bias must be None
  fix: Add it to the result.
  code: ERR01002
  evidence: manual
  source: "manual: npu_transpose_batchmatmul"
  breaks: torch_npu.npu_transpose_batchmatmul(h(2, 3, 16), h(2, 16, 16), bias=h(16))
  keeps: torch_npu.npu_transpose_batchmatmul(h(2, 3, 16), h(2, 16, 16))

- name: transpose_batchmatmul_row
  operators: npu_transpose_batchmatmul
  chips: [A2, A3]
  when: >-
    $perm_x1.length() == 3 && $perm_x1[0] == 1 && $input.dim() == 3 && $input.size(2) > 0 &&
    $input.size(1) > 65535 / $input.size(2)
  says: with the batch in the middle, B * K must be below 65536
  fix: Transpose the input first.
  code: ERR01001
  evidence: manual
  source: "manual: npu_transpose_batchmatmul"
  breaks: torch_npu.npu_transpose_batchmatmul(h(1, 64, 1024), h(64, 1024, 16), perm_x1=[1, 0, 2])
  keeps: torch_npu.npu_transpose_batchmatmul(h(1, 63, 1024), h(63, 1024, 16), perm_x1=[1, 0, 2])
