- schema: npu_top_k_top_p(Tensor logits, Tensor? p=None, Tensor? k=None) -> Tensor
  doc: >-
    Sets to -inf the logits below each row's kth largest, and then the least likely of the others, as
    long as their probabilities add up to at most 1 - p. The largest always stays. A k beyond the
    vocabulary keeps all.
  source: "manual: npu_top_k_top_p, and vllm-ascend for the 310P"
  chips: [310P, A2, A3, 950]
  generations: [aclnn]
  dtypes: {logits: floats, p: floats, k: [int32, int64]}
  limits: {k: {dtype: int32}}
  moves: true
  sample: f(2, 9), positive(2) / 2, tensor([3, 6], int32)

- schema: >-
    npu_top_k_top_p_sample(Tensor logits, Tensor top_k, Tensor top_p, Tensor? q=None,
    float? eps=1e-8, bool? is_need_logits=False, int? top_k_guess=32, Tensor? min_ps=None,
    int? ks_max=1024, bool? input_is_logits=True, str? post_sample='qSample',
    Generator? generator=None) -> (Tensor, Tensor)
  doc: >-
    Keeps each row's top_k tokens, if that is from 1 to ks_max, then the likeliest until they reach
    top_p, and then those with min_ps of the largest probability. Of these it chooses the likeliest, or
    with "qSample" the largest `probability / (abs(q) + eps)`, where q is in the order of the sorted
    survivors. "multiNomial" draws one from the generator, and does not read q. With is_need_logits the
    second result holds the survivors' logits. The rest of it is -inf, or 0 for probabilities.
  source: "manual: npu_top_k_top_p_sample"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {logits: floats, top_k: [int32, int64], top_p: floats, min_ps: floats}
  choices: {post_sample: [qSample, multiNomial, None]}
  limits: {logits: {empty: false}, top_k: {dtype: int32}}
  tuning_only: [top_k_guess]
  moves: true
  random: true
  sample: f(2, 9), tensor([3, 6], int32), positive(2) / 2, positive(2, 9), is_need_logits=True

- schema: >-
    npu_sim_exponential_(Tensor(a!) self, float lambd=1, *, Generator? generator=None) -> Tensor(a!)
  doc: Fills self with `-log(1 - u) / lambd`. The uniform u is not what a card would draw.
  source: "manual: npu_sim_exponential_"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {self: floats}
  limits: {self: {rank: {max: 8}}}
  random: true
  sample: {call: "f(2, 3), 2.0", results: shapes}
