// A call of any version of npu_mla_prolog, checked.
#pragma once

#include "ops/framework/cache/paged_cache.h"
#include "ops/framework/cache/steps.h"
#include "ops/npu/mla_prolog/operators.h"
#include "ops/npu/mla_prolog/projection.h"

namespace foothill::ops::mla_prolog {

// As weight_quant_mode and kv_cache_quant_mode number them.
enum class Weights { kPlain, kInt8Query, kInt8, kMxFloat8, kFloat8, kHiFloat8 };
enum class Caches { kPlain, kPerTensor, kPerChannel, kPerTile };

struct Modes {
  Weights weights;
  Caches caches;
  double query_factor = 1;
  double key_factor = 1;
};

// The first two versions tell them from the dtypes and the scales.
Modes implied_modes(const args::Prolog& a);
Modes stated_modes(const Call& call, const args::Prolog& a);

struct PrologCall {
  PrologCall(const Call& call, const args::Prolog& a, const Modes& modes);

  bool is_microscaled() const { return modes.weights == Weights::kMxFloat8; }

  // The sizes of token_x but for the last, and then these.
  c10::SymDimVector per_token(c10::SymIntArrayRef sizes) const;

  Modes modes;
  at::ScalarType dtype;  // Of whatever is not quantised.
  Encoding codes;        // Of whatever is.
  c10::SymIntArrayRef token_sizes;
  c10::SymInt tokens;
  c10::SymInt heads;
  c10::SymInt query_rank;
  c10::SymInt latent_size;
  c10::SymInt rope_size;
  Factor x;
  Factor down_query;
  Factor up_query;
  Factor down_key;
  cache::Paging paging;
  cache::Storage latent_storage;
  cache::Storage rope_storage;
};

// With an axis for the blocks, even if the layout has none.
Argument as_blocks(const args::Prolog& a, const Argument& cache);

}  // namespace foothill::ops::mla_prolog
