# The optimisers' operators, and the fused optimisers of torch_npu.optim.
- name: bert_adam_is_fitted
  operators: npu_bert_apply_adam.out
  chips: [910A, A2, A3]
  when: $lr != 0
  says: its update of var is unpublished, so Foothill takes the usual one of BERT or mBART
  fix: Use npu_apply_adam_w, or torch.optim.AdamW.
  code: none
  evidence: inferred
  source: "manual: npu_bert_apply_adam"
  breaks: >-
    torch_npu.npu_bert_apply_adam(0.1, 0.9, 0.99, 1e-6, f(2), -1, 0, 0,
    out=(f(2), f(2), positive(2)))
  keeps: >-
    torch_npu.npu_bert_apply_adam(0, 0.9, 0.99, 1e-6, f(2), -1, 0, 0, out=(f(2), f(2), positive(2)))

- name: fused_optimizer_loses_gradients
  operators: optim.NpuFusedOptimizerBase
  kind: defect
  says: the real optimiser goes on with the parameters and gradients that it first combined
  fix: >-
    Give every parameter a gradient before the first step, and clear them only with the optimiser's
    zero_grad.
  evidence: source
  source: npu_fused_optim_base.py
  breaks: >-
    p = f(2); p.grad = f(2); o = torch_npu.optim.NpuFusedSGD([p], 1); o.step(); p.grad = f(2);
    o.step()
  keeps: p = f(2); p.grad = f(2); o = torch_npu.optim.NpuFusedSGD([p], 1); o.step(); o.step()

- name: fused_optimizer_keeps_state
  operators: optim.NpuFusedOptimizerBase
  kind: defect
  says: the real optimiser goes on with its own state if another is loaded after a step
  fix: Load the state into a new optimiser.
  evidence: source
  source: npu_fused_optim_base.py
  breaks: >-
    p = f(2); p.grad = f(2); o = torch_npu.optim.NpuFusedAdam([p]); o.step();
    o.load_state_dict(o.state_dict())
  keeps: p = f(2); o = torch_npu.optim.NpuFusedAdam([p]); o.load_state_dict(o.state_dict())

- name: fused_optimizer_option_fails
  operators: [optim.NpuFusedLamb, optim.NpuFusedBertAdam]
  kind: defect
  says: the real optimiser raises on use_global_grad_norm, and on the decay of warmup_cosine
  fix: Call clip_grad_norm_fused_, or use a scheduler of PyTorch's.
  evidence: source
  source: npu_fused_lamb.py, npu_fused_bert_adam.py
  breaks: >-
    p = f(2); p.grad = f(2); torch_npu.optim.NpuFusedLamb([p], use_global_grad_norm=True).step()
  keeps: p = f(2); p.grad = f(2); torch_npu.optim.NpuFusedLamb([p]).step()
