# What src/foothill/compile/fusion puts in the place of a program's calls.

- schema: >-
    foothill::fused_conv2d(Tensor input, Tensor? weight, Tensor? bias, int[] stride, int[] padding,
    int[] dilation, int groups, Tensor? mean, Tensor? variance, Tensor? gamma, Tensor? beta,
    float eps, Tensor? residual, bool residual_last, str activation, float low, float high,
    bool channels_last) -> Tensor
  doc: >-
    Convolution, batch norm, residual and activation, each optional. The
    padding is F.pad's. A clamp is from low to high, and low is also leaky ReLU's slope.
  dtypes:
    {input: float32, weight: float32, bias: float32, mean: float32, variance: float32,
     gamma: float32, beta: float32, residual: float32}
  choices: &activations {activation: [clamp, leaky_relu, silu, hardswish, gelu, gelu_tanh]}
  sample: >-
    f(2, 4, 5, 7), f(6, 2, 3, 3), f(6), [1, 2], [1, 1, 1, 1], [1, 1], 2, f(6), positive(6), f(6),
    f(6), 1e-5, f(2, 6, 5, 4), False, "clamp", 0.0, 6.0, False

- schema: >-
    foothill::fused_max_pool2d(Tensor input, int[] kernel_size, int[] stride, int[] padding,
    int[] dilation, bool ceil_mode, bool channels_last) -> Tensor
  doc: Max pooling, quickest on channels-last images.
  dtypes: {input: float32}
  sample: f(2, 4, 5, 7), [3, 3], [2, 2], [1, 1], [1, 1], False, False

- schema: foothill::fused_cat(Tensor[] images, bool channels_last) -> Tensor
  doc: Images joined along their channels, quickest if they are channels-last.
  sample: "[f(2, 4, 5, 7), f(2, 3, 5, 7)], False"

- schema: >-
    foothill::fused_linear(Tensor input, Tensor weight, Tensor? bias, Tensor? residual,
    bool residual_last, str activation, float low, float high) -> Tensor
  doc: F.linear with a prepacked weight, and a residual and an activation as in fused_conv2d.
  dtypes: {input: float32, weight: float32, bias: float32, residual: float32}
  choices: *activations
  sample: f(2, 5, 7), f(6, 7), f(6), f(2, 5, 6), True, "gelu_tanh", 0.0, 0.0

- schema: foothill::fused_rms_norm(Tensor input, Tensor weight, float eps) -> Tensor
  doc: weight * input / sqrt(mean(input^2) + eps) along the last dimension, rounded once.
  dtypes: {input: floats, weight: floats}
  sample: h(2, 5, 8), h(8), 1e-6

- schema: foothill::fused_rotary(Tensor input, Tensor cos, Tensor sin) -> Tensor
  doc: input * cos + cat(-second half, first half) * sin, rounded once.
  dtypes: {input: floats, cos: floats, sin: floats}
  sample: h(2, 3, 5, 8), h(1, 5, 8), h(1, 5, 8)

- schema: foothill::fused_swiglu(Tensor gate, Tensor other) -> Tensor
  doc: silu(gate) * other, rounded once.
  dtypes: {gate: floats, other: floats}
  sample: h(2, 5, 8), h(2, 5, 8)

- schema: >-
    foothill::fused_attention(Tensor query, Tensor key, Tensor value, Tensor? mask, bool is_causal,
    float? scale, bool by_tokens) -> Tensor
  doc: >-
    scaled_dot_product_attention with grouped heads. With by_tokens, the result's heads and tokens
    are exchanged.
  dtypes: {query: floats, key: floats, value: floats}
  sample: h(2, 4, 5, 8), h(2, 2, 7, 8), h(2, 2, 7, 8), None, False, 0.5, True
