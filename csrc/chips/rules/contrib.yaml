# Where the Python of torch_npu.contrib does not do what its manual says.

- name: contrib_drops_nothing
  <<: &defect {kind: defect, evidence: source}
  operators: [NpuCachedDropout, NpuDropPath]
  says: it drops nothing until its ensemble is enabled, nor in the first step of each shape
  fix: Use torch.nn.Dropout or timm's DropPath.
  source: contrib/module/ensemble_dropout.py, contrib/module/drop_path.py
  breaks: torch_npu.contrib.NpuDropPath(0.5)(f(2, 3))
  keeps: torch_npu.contrib.NpuDropPath(0.5).eval()(f(2, 3))

- name: contrib_drops_in_evaluation
  <<: *defect
  operators: [NpuCachedDropout, NpuPreGenDropout]
  says: it goes on dropping after eval()
  fix: Set its p to 0 for evaluation.
  source: contrib/module/ensemble_dropout.py, contrib/module/_ensemble_dropout.py
  breaks: |
    layer = torch_npu.contrib.module.NpuPreGenDropout(0.5)
    layer.enable_dropout_ensemble(layer)
    layer.eval()([(2, 3), float32, "npu"])
  keeps: torch_npu.contrib.module.NpuPreGenDropout(0.0).eval()(f(2, 3))

- name: contrib_fixed_axes
  <<: *defect
  operators: [roll, fuse_add_softmax_dropout]
  says: on the card it rolls axes 1 and 2, or takes the last axis's softmax, whichever are asked for
  fix: Call torch.roll or torch.softmax.
  source: contrib/function/roll.py, contrib/function/fuse_add_softmax_dropout.py
  breaks: torch_npu.contrib.roll(f(2, 3, 4, 5), (1, 1), (2, 3))
  keeps: torch_npu.contrib.roll(f(2, 3, 4, 5), (1, 1), (1, 2))

- name: contrib_oblong_window
  <<: *defect
  operators: [ROIAlign, ModulatedDeformConv]
  says: on the card it passes the height for the width, so they must be equal
  fix: Call npu_roi_alignbk or npu_deformable_conv2d directly.
  source: contrib/module/roi_align.py, contrib/module/deform_conv.py
  breaks: torch_npu.contrib.DCNv2(1, 1, (1, 2)).npu()(f(1, 1, 3, 3))
  keeps: torch_npu.contrib.DCNv2(1, 1, 2).npu()(f(1, 1, 3, 3))

- name: contrib_shuffle_groups
  <<: *defect
  operators: ChannelShuffle
  says: on the card its gradient is right only for two groups
  fix: Use torch.nn.ChannelShuffle.
  source: contrib/module/channel_shuffle.py
  breaks: torch_npu.contrib.ChannelShuffle(6, 3)
  keeps: torch_npu.contrib.ChannelShuffle(6, 2)

- name: contrib_jitter_order
  <<: *defect
  operators: FusedColorJitter
  says: the real package swaps brightness with hue and contrast with saturation
  fix: Use torchvision's ColorJitter.
  source: contrib/module/fusedcolorjitter.py
  breaks: torch_npu.contrib.FusedColorJitter(brightness=0.4)
  keeps: torch_npu.contrib.FusedColorJitter(0.1, 0.1, 0.1, 0.1)

- name: contrib_batch_norm_constructor
  <<: *defect
  operators: [FastBatchNorm1d, FastBatchNorm2d, FastBatchNorm3d, FastSyncBatchNorm]
  says: the real package fails to construct one that is synchronised or has no running statistics
  fix: Use the layer of torch.nn.
  source: contrib/module/_batchnorm_with_int32_count.py
  breaks: torch_npu.contrib.FastSyncBatchNorm(3)
  keeps: torch_npu.contrib.FastBatchNorm2d(3)

- name: contrib_attention_is_off
  <<: &multihead
    <<: *defect
    operators: MultiheadAttention
    source: contrib/module/multihead_attention.py
    keeps: torch_npu.contrib.MultiheadAttention(8, 2)
  says: it returns None until its fused kernel is switched on
  fix: Call _MHAConfig.set_fussion() of torch_npu.contrib.module.multihead_attention.
  breaks: torch_npu.contrib.MultiheadAttention(8, 2)(h(4, 8), h(4, 8), h(4, 8), 1, 4, 4)

- name: contrib_attention_options
  <<: *multihead
  says: >-
    it ignores add_bias_kv, add_zero_attn, q_noise, attn_mask, incremental_state, before_softmax and
    need_head_weights
  fix: Add any mask to key_padding_mask, or use torch.nn.MultiheadAttention.
  breaks: torch_npu.contrib.MultiheadAttention(8, 2, add_zero_attn=True)

- name: contrib_attention_formats
  <<: &bert
    operators: [npu_fused_attention, npu_fused_attention_with_layernorm]
    chips: [910A, 310P, A2, A3]
    code: ERR01003
    evidence: source
    source: contrib/function/fused_attention.py
    needs: process
    keeps: torch_npu.npu_fused_attention_score(*[h(1, 1, 16, 16)] * 4, 0.25, 1.0)
  says: in its first call, the states, the mask and the kernels must be in FRACTAL_NZ, and the rest in ND
  fix: Cast them with torch_npu.npu_format_cast(tensor, 29).
  breaks: |
    x, mask, w = h(32, 768), h(1, 1, 32, 32), h(768, 768)
    torch_npu.contrib.npu_fused_attention(x, mask, w, w, w, *[h(768)] * 3, 0.125, 1.0)

- name: contrib_attention_shapes
  <<: *bert
  says: >-
    in its first call, the states must be a multiple of 32 rows of 768 or 1024, and the mask
    [batch, 1, length, length]
  fix: Use torch_npu.npu_fusion_attention.
  breaks: |
    torch.npu.config.allow_internal_format = True
    x, mask, w = (torch_npu.npu_format_cast(t, 29) for t in (h(32, 64), h(1, 1, 32, 32), h(64, 64)))
    torch_npu.contrib.npu_fused_attention(x, mask, w, w, w, *[h(64)] * 3, 0.125, 1.0)
