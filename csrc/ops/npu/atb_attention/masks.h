// ATB's masks. Each function needs the call's sequences.
#pragma once

#include "ops/npu/atb_attention/atb_call.h"

namespace foothill::ops::atb_attention {

enum class FullMask {
  kBySequence,  // [queries, keys], maybe for each sequence. In bfloat16, 1 hides a key.
  kByHead,      // The same for each head, as ALiBi needs. It is always added.
  kByToken,     // [tokens, keys], with the sequences end to end. It is always added.
};

// The mask may be larger than the sequences are.
void apply_full_mask(const Call& call, AtbCall& atb, const Argument& mask, FullMask kind);

// Whether the first query meets the first key, or the last query the last key.
enum class Diagonal { kFromFirstKey, kToLastKey };

void make_causal(AtbCall& atb, Diagonal diagonal = Diagonal::kToLastKey);

// A small triangle, which the card tiles to make attention causal. One of zeros hides nothing.
void apply_compressed_mask(const Call& call, AtbCall& atb, const Argument& mask,
                           Diagonal diagonal = Diagonal::kToLastKey);

// Causal, and each head's scores fall by its slope times the key's distance, or the root of that.
// The mask is a fixed pattern that the card tiles to get the same.
void apply_compressed_alibi(const Call& call, AtbCall& atb, const Argument& mask,
                            const Argument& slopes, bool takes_root);

}  // namespace foothill::ops::atb_attention
