- schema: >-
    npu_mhc_pre(Tensor x, Tensor phi, Tensor alpha, Tensor bias, *, Tensor? gamma=None,
    float norm_eps=1e-6, float hc_eps=1e-6, int out_flag=0, int inner_precise=0)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    The step before a layer with n residual streams x, [..., n, D]. The RMS norm of a token's streams
    times phi.T, scaled by alpha and shifted by bias, gives three parts p, q and h_res. Then
    h_pre = sigmoid(p) + hc_eps, h_post = 2 * sigmoid(q) and h_in = h_pre @ x. With two alphas there
    is no third part. The results are h_in, h_post, h_res and, with out_flag=1, what backward needs.
    inner_precise=1 multiplies in HF32.
  <<: &pre
    source: "MhcPreNpuOpapi.cpp; manual: npu_mhc_pre"
    chips: [950]
    feature: the operators of hyper-connections
    generations: [aclnn]
    format_aware: true
    limits:
      x:
        - {dtype: halves, size: {dims: [-2], min: 4, max: 8, multiple_of: 2}}
        - {size: {dims: [-1], max: 16384, multiple_of: 16}}
    arguments: Pre
  dtypes: {x: floats, phi: float32, alpha: float32, bias: float32, gamma: float32}
  choices: {out_flag: [0, 1], inner_precise: [0, 1]}
  backward:
    x, phi, alpha, bias, gamma: >-
      npu_mhc_pre_backward(x, phi, alpha, grad, grad1, grad2, result3, result4, result5, result1,
      gamma, hc_eps)
  sample:
    {call: "h(5, 4, 16), f(24, 64) / 8, f(3), f(24), gamma=f(4, 16), out_flag=1", chip: 950}

- schema: >-
    npu_mhc_pre_backward(Tensor x, Tensor phi, Tensor alpha, Tensor grad_h_in, Tensor grad_h_post,
    Tensor grad_h_res, Tensor inv_rms, Tensor h_mix, Tensor h_pre, Tensor h_post, Tensor? gamma=None,
    float hc_eps=1e-6, Tensor? grad_x_post=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    The gradients of npu_mhc_pre's x, phi, alpha, bias and gamma. grad_x_post is added to the first.
  <<: *pre
  dtypes: {x: floats, phi: float32, alpha: float32, gamma: float32}
  sample:
    call: >-
      h(5, 4, 16), f(24, 64), f(3), h(5, 16), f(5, 4), f(5, 4, 4), positive(5), f(5, 24), f(5, 4),
      f(5, 4)
    chip: 950

- schema: npu_mhc_post(Tensor x, Tensor? h_res, Tensor h_out, Tensor h_post) -> Tensor
  doc: >-
    The step after that layer, whose output is h_out: h_res.mT @ x plus the outer product of h_post
    and h_out. Without h_res, x is added as it is.
  <<: &post
    source: "MhcPostBackwardNpuOpApi.cpp; manual: npu_mhc_post"
    chips: [950]
    feature: the operators of hyper-connections
    generations: [aclnn]
    dtypes: {x: floats, h_res: float32, h_post: float32}
    limits: {x: {dtype: halves}}
    arguments: Post
  backward: {"x, h_res, h_out, h_post": "npu_mhc_post_backward(grad, x, h_res, h_out, h_post)"}
  sample: {call: "h(5, 4, 16), f(5, 4, 4), h(5, 16), f(5, 4)", chip: 950}

- schema: >-
    npu_mhc_post_backward(Tensor grad_y, Tensor x, Tensor? h_res, Tensor h_out, Tensor h_post)
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of npu_mhc_post. An absent h_res gets that of an identity matrix.
  <<: *post
  limits: {x: {dtype: halves, empty: false, evidence: source, source: MhcPostBackwardNpuOpApi.cpp}}
  sample: {call: "h(5, 4, 16), h(5, 4, 16), f(5, 4, 4), h(5, 16), f(5, 4)", chip: 950}

- schema: >-
    npu_mhc_sinkhorn(Tensor x, *, float eps=1e-6, SymInt num_iters=20, int out_flag=0)
    -> (Tensor, Tensor, Tensor)
  doc: >-
    Makes each matrix nearly doubly stochastic: softmax(x) + eps, and then its columns and rows in
    turn are divided by their sums plus eps, the columns num_iters times. With out_flag=1, also each
    step's matrices and sums, in flat buffers for backward.
  <<: &sinkhorn
    source: "MhcSinkhornKernelNpuOpApi.cpp; manual: npu_mhc_sinkhorn"
    chips: [950]
    feature: the operators of hyper-connections
    generations: [aclnn]
  dtypes: {x: float32}
  choices: {out_flag: [0, 1]}
  limits: {x: &streams {size: {dims: [-1], min: 4, max: 8, multiple_of: 2}}}
  backward: {x: "npu_mhc_sinkhorn_backward(grad, result1, result2)"}
  sample: {call: "f(3, 4, 4), num_iters=2, out_flag=1", chip: 950}

- schema: npu_mhc_sinkhorn_backward(Tensor grad_y, Tensor norm, Tensor sum) -> Tensor
  doc: The gradient of npu_mhc_sinkhorn.
  <<: *sinkhorn
  dtypes: {grad_y: float32, norm: float32, sum: float32}
  limits: {grad_y: *streams}
  sample: {call: "f(3, 4, 4), positive(192), positive(48)", chip: 950}
