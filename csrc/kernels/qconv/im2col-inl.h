// im2col from int8 NCHW images, straight into packed micro-panels of B, NC output pixels at a time.
// K is ordered [tap][channel]. A word of B holds adjacent channels of one pixel, each plus 128.
//
// Interleaving the channels is the costly part, so there are three ways to fill a vector of pixels:
// - Consecutive pixels of a 1x1 convolution are interleaved directly, with no masks.
// - Otherwise the span of input that the pixels read is interleaved once into a buffer (as nChw4c),
//   and each tap is a masked copy from there.
// - Where that span is large or mostly skipped by the stride, each tap loads from the image itself.
#if defined(FOOTHILL_KERNELS_QCONV_IM2COL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_IM2COL_INL_H_
#undef FOOTHILL_KERNELS_QCONV_IM2COL_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_IM2COL_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/common/cache.h"
#include "kernels/qconv/conv.h"
#include "kernels/qconv/pixels-inl.h"
#include "kernels/qgemm/microkernel-inl.h"
#include "kernels/qgemm/partition.h"

// Whether a word of B is four bytes, as VNNI and the sign trick take it, or two int16.
#undef FOOTHILL_BYTE_IM2COL
#define FOOTHILL_BYTE_IM2COL (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

inline constexpr int64_t kChannelsInWord = FOOTHILL_BYTE_IM2COL ? 4 : 2;

inline int64_t k_words_of(const QuantConvShape& shape) {
  return shape.taps() * divide_up(shape.channels, kChannelsInWord);
}

// A K x NC block of B, in micro-panels. A panel_stride of NR describes a row-major matrix.
struct PackedB {
  int32_t* data;
  int64_t row_stride;
  int64_t panel_stride;

  // Where the v-th vector of pixels has the given word of K.
  int32_t* at(int64_t v, int64_t word) const {
    return data + v / kNRVectors * panel_stride + word * row_stride + v % kNRVectors * kLanes;
  }
};

// `value(i)` gives the i-th channel of each lane's word, as a zero-extended byte.
template <class Value>
HWY_INLINE Words word_of_b(const Value& value) {
  if constexpr (kChannelsInWord == 4) {
    const Words low = hn::Or(value(0), hn::ShiftLeft<8>(value(1)));
    const Words word = hn::Or3(low, hn::ShiftLeft<16>(value(2)), hn::ShiftLeft<24>(value(3)));
    return hn::Xor(word, splat_word(static_cast<int32_t>(0x80808080)));
  } else {
    const Words word = hn::Or(value(0), hn::ShiftLeft<16>(value(1)));
    return hn::Xor(word, splat_word(0x00800080));
  }
}

#if FOOTHILL_BYTE_IM2COL
// Gives word i of a vector to its 128-bit block i % blocks, because punpck works within blocks.
HWY_INLINE Words spread_over_blocks(Words words) {
  static constexpr auto kOrder = [] {
    std::array<int32_t, kLanes> order{};
    for (int32_t i = 0; i < kLanes; ++i) order[i] = i % 4 * (kLanes / 4) + i / 4;
    return order;
  }();
  return hn::TableLookupLanes(words, hn::SetTableIndices(WordTag(), kOrder.data()));
}

// Four successive vectors of words, from a vector of bytes in each of four planes.
HWY_INLINE std::array<Words, 4> words_of_b(const uint8_t* from, const int64_t* planes) {
  const WordTag d;
  const ByteTag d8;
  const auto read = [&](int i) HWY_ATTR {
    return hn::BitCast(d8, spread_over_blocks(hn::BitCast(d, hn::LoadU(d8, from + planes[i]))));
  };
  const Bytes a = read(0);
  const Bytes b = read(1);
  const Bytes c = read(2);
  const Bytes e = read(3);
  const hn::Repartition<uint16_t, WordTag> d16;
  const auto ab_low = hn::BitCast(d16, hn::InterleaveLower(d8, a, b));
  const auto ab_high = hn::BitCast(d16, hn::InterleaveUpper(d8, a, b));
  const auto ce_low = hn::BitCast(d16, hn::InterleaveLower(d8, c, e));
  const auto ce_high = hn::BitCast(d16, hn::InterleaveUpper(d8, c, e));
  const auto word = [d](auto halves) HWY_ATTR {
    return hn::Xor(hn::BitCast(d, halves), splat_word(static_cast<int32_t>(0x80808080)));
  };
  return {word(hn::InterleaveLower(d16, ab_low, ce_low)),
          word(hn::InterleaveUpper(d16, ab_low, ce_low)),
          word(hn::InterleaveLower(d16, ab_high, ce_high)),
          word(hn::InterleaveUpper(d16, ab_high, ce_high))};
}
#endif

class Im2colPacker {
 public:
  Im2colPacker(const Int8Conv& conv, int64_t group, const PixelVector* pixels, const PackedB& b)
      : shape_(conv.shape),
        input_(reinterpret_cast<const uint8_t*>(conv.input)),
        padding_(static_cast<uint8_t>(conv.padding_value)),
        plane_(shape_.input_plane()),
        image_size_(shape_.image_size()),
        first_channel_(group * shape_.channels),
        words_(divide_up(shape_.channels, kChannelsInWord)),
        pixels_(pixels),
        b_(b) {}

  void gather(int64_t vectors) const {
    if (words_ == 0) return;
    int64_t done = 0;
#if FOOTHILL_BYTE_IM2COL
    for (int64_t v = 0; v < vectors && is_pointwise(); v = std::max(done, v + 1)) {
      const int64_t length = consecutive_vectors({v, vectors}) / kChannelsInWord * kChannelsInWord;
      if (length == 0) continue;
      gather_masked({done, v});
      done = v + length;
      interleave_pointwise({v, done});
    }
#endif
    gather_masked({done, vectors});
  }

 private:
  using Planes = std::array<int64_t, kChannelsInWord>;

  static constexpr int64_t kChannelsAhead = 16;  // Hardware prefetchers follow too few planes.
  static constexpr int64_t kBufferWords = 5 << 10;
  static constexpr int64_t kPixelsAtOnce = kChannelsInWord * kLanes;

  // The positions of one channel that some vectors read, counted as if that channel's planes of
  // successive images were adjacent. At stride 2 the buffer holds even positions, then odd ones.
  struct InputSpan {
    int64_t first;
    int64_t length;
    int64_t pitch = round_up(length + kPixelsAtOnce, 2 * kLanes);

    template <int kStride>
    HWY_INLINE int64_t index(int64_t i) const {
      return kStride == 1 ? i : (i & 1) * (pitch >> 1) + (i >> 1);
    }
  };

  // The last word may repeat a channel, against weights of zero.
  HWY_INLINE Planes planes_of(int64_t word) const {
    Planes planes;
    for (int64_t i = 0; i < kChannelsInWord; ++i) {
      planes[i] =
          (first_channel_ + std::min(word * kChannelsInWord + i, shape_.channels - 1)) * plane_;
    }
    return planes;
  }

  HWY_INLINE Words padding_word() const {
    return word_of_b([&](int) HWY_ATTR { return splat_word(padding_); });
  }

  // Only AMX has another stride, and elsewhere a constant is quicker.
  HWY_INLINE int64_t row_stride() const { return kVnni ? b_.row_stride : kNR; }

  HWY_INLINE int64_t joined_origin(const PixelVector& vector, int32_t run) const {
    return vector.origin[run] - vector.image[run] * (image_size_ - plane_);
  }

  InputSpan span_of(IndexRange vectors) const {
    int64_t first = INT64_MAX;
    int64_t last = INT64_MIN;
    for (int64_t v = vectors.begin; v < vectors.end; ++v) {
      for (int32_t run = 0; run < pixels_[v].runs; ++run) {
        first = std::min(first, joined_origin(pixels_[v], run));
        last = std::max(last, joined_origin(pixels_[v], run));
      }
    }
    const Tap corner(shape_, shape_.y.kernel - 1, shape_.x.kernel - 1);
    return {first, last + corner.offset + kLanes * shape_.x.stride - first};
  }

  void gather_masked(IndexRange vectors) const {
    if (vectors.begin == vectors.end) return;
    const InputSpan span = span_of(vectors);
    const int64_t gathered = (vectors.end - vectors.begin) * kLanes * shape_.taps();
    if (shape_.x.stride <= 2 && span.pitch <= kBufferWords && span.length <= 2 * gathered) {
      return shape_.x.stride == 1 ? gather_from_buffer<1>(vectors, span)
                                  : gather_from_buffer<2>(vectors, span);
    }
    with_byte_reader(input_, shape_, [&](const auto& read) { gather_from_image(vectors, read); });
  }

  // A few channels at a time, so that all taps find their input in the L1 cache.
  template <class Reader>
  HWY_NOINLINE void gather_from_image(IndexRange vectors, const Reader read) const {
    constexpr int64_t kChunk = kChannelsAhead / kChannelsInWord;
    const int64_t ahead = kChannelsAhead * plane_;
    const QuantConvShape shape = shape_;
    const Words padding = padding_word();
    const int64_t stride = row_stride();
    for (int64_t first = 0; first < words_; first += kChunk) {
      Planes planes[kChunk];
      for (int64_t i = 0; i < kChunk; ++i) planes[i] = planes_of(first + i);
      const auto read_word = [&](int64_t position, int64_t word) HWY_ATTR {
        for (const int64_t plane : planes[word]) prefetch<kL2>(input_, position + plane + ahead);
        return word_of_b([&](int i) HWY_ATTR { return read(position + planes[word][i]); });
      };
      for (int64_t v = vectors.begin; v < vectors.end; ++v) {
        int32_t* to = b_.at(v, first);
        for (int64_t row = 0; row < shape.y.kernel; ++row) {
          for (int64_t column = 0; column < shape.x.kernel; ++column, to += words_ * stride) {
            gather_tap(shape, pixels_[v], Tap(shape, row, column), read_word, padding,
                       std::min(kChunk, words_ - first), to, stride);
          }
        }
      }
    }
  }

  template <int kStride>
  HWY_NOINLINE void gather_from_buffer(IndexRange vectors, const InputSpan span) const {
    HWY_ALIGN int32_t buffer[kBufferWords];
    const int64_t chunk = divide_up(words_, divide_up(words_, kBufferWords / span.pitch));
    for (int64_t first = 0; first < words_; first += chunk) {
      const IndexRange words{first, std::min(first + chunk, words_)};
      interleave_span<kStride>(span, words, buffer);
      for (int64_t v = vectors.begin; v < vectors.end; ++v) {
        const int32_t runs = pixels_[v].runs;
        if (runs == 1) {
          copy_runs<kStride, 1, false>(v, 0, span, words, buffer);
          continue;
        }
        copy_runs<kStride, 2, false>(v, 0, span, words, buffer);
        for (int32_t run = 2; run < runs; run += 2)
          copy_runs<kStride, 2, true>(v, run, span, words, buffer);
      }
    }
  }

  // Each image's part overruns the next one's, which is written later. What lies outside all images
  // is left as it is, and masked.
  template <int kStride>
  HWY_INLINE void interleave_span(const InputSpan span, IndexRange words, int32_t* buffer) const {
    const ByteReader<kStride> read(input_, shape_);
    const int64_t end = std::min(span.first + span.length, shape_.batch * plane_);
    for (int64_t start = std::max<int64_t>(span.first, 0), length; start < end; start += length) {
      length = std::min(end - start, plane_ - start % plane_);
      const int64_t source = start / plane_ * image_size_ + start % plane_;
      int32_t* phases[] = {buffer + span.index<kStride>(start - span.first),
                           buffer + span.index<kStride>(start + 1 - span.first)};
      for (int64_t word = words.begin; word < words.end; ++word) {
        interleave_pixels(read, source, planes_of(word), length, phases);
        for (int32_t*& phase : phases) phase += span.pitch;
      }
    }
  }

  template <int kStride>
  HWY_INLINE void interleave_pixels(const ByteReader<kStride>& read, int64_t source,
                                    const Planes planes, int64_t length,
                                    int32_t* const (&phases)[2]) const {
    const WordTag d;
#if FOOTHILL_BYTE_IM2COL
    if (HWY_LIKELY(source + planes.back() + length + kPixelsAtOnce <= shape_.batch * image_size_)) {
      const uint8_t* const from = input_ + source;
      for (int64_t at = 0; at < length; at += kPixelsAtOnce) {
        const auto words = words_of_b(from + at, planes.data());
        for (int64_t i = 0; i < kChannelsInWord; i += kStride) {
          const int64_t to = (at + i * kLanes) / kStride;
          if constexpr (kStride == 1) {
            hn::StoreU(words[i], d, phases[0] + to);
          } else {
            hn::StoreU(hn::ConcatEven(d, words[i + 1], words[i]), d, phases[0] + to);
            hn::StoreU(hn::ConcatOdd(d, words[i + 1], words[i]), d, phases[1] + to);
          }
        }
      }
      return;
    }
#endif
    for (int64_t at = 0; at < length; at += kStride * kLanes) {
      for (int64_t phase = 0; phase < kStride; ++phase) {
        const auto bytes = [&](int i) HWY_ATTR { return read(source + planes[i] + at + phase); };
        hn::StoreU(word_of_b(bytes), d, phases[phase] + at / kStride);
      }
    }
  }

  // All taps of kRuns runs of vector v. With kMerge, the other lanes keep what earlier runs stored.
  template <int kStride, int32_t kRuns, bool kMerge>
  HWY_INLINE void copy_runs(int64_t v, int32_t first_run, const InputSpan span, IndexRange words,
                            const int32_t* buffer) const {
    const WordTag d;
    const ConvAxis y = shape_.y;
    const ConvAxis x = shape_.x;
    const PixelVector& vector = pixels_[v];
    const Words padding = padding_word();
    const int64_t stride = row_stride();
    const int64_t tap_stride = words_ * stride;
    int64_t corners[kRuns];
    for (int32_t i = 0; i < kRuns; ++i) {
      corners[i] = joined_origin(vector, std::min(first_run + i, vector.runs - 1)) - span.first;
    }
    int32_t* HWY_RESTRICT to = b_.at(v, words.begin);
    Words down = hn::Load(d, vector.top);
    for (int64_t row = 0; row < y.kernel; ++row) {
      WordMask in_row[kRuns];
      for (int32_t i = 0; i < kRuns; ++i) {
        in_row[i] = hn::And(vector.lanes_of(first_run + i), within(down, y));
      }
      down = hn::Add(down, splat_word(static_cast<int32_t>(y.dilation)));
      Words right = hn::Load(d, vector.left);
      for (int64_t column = 0; column < x.kernel; ++column, to += tap_stride) {
        const WordMask in_column = within(right, x);
        right = hn::Add(right, splat_word(static_cast<int32_t>(x.dilation)));
        const int64_t offset = row * y.dilation * x.size + column * x.dilation;
        const int32_t* from = buffer;
        int64_t k = 0;
        do {
          Words word = kMerge ? hn::Load(d, to + k * stride) : padding;
          for (int32_t i = 0; i < kRuns; ++i) {
            const int64_t at = span.index<kStride>(corners[i] + offset);
            word = hn::IfThenElse(hn::And(in_row[i], in_column), hn::LoadU(d, from + at), word);
          }
          hn::Store(word, d, to + k * stride);
          from += span.pitch;
        } while (++k < words.end - words.begin);
      }
    }
  }

#if FOOTHILL_BYTE_IM2COL
  bool is_pointwise() const {
    return shape_.taps() == 1 && shape_.x.stride == 1 && shape_.x.padding == 0 &&
           shape_.y.padding == 0;
  }

  // How many of the first vectors are full, and read consecutive bytes of each plane.
  int64_t consecutive_vectors(IndexRange vectors) const {
    const PixelVector* pixels = pixels_ + vectors.begin;
    int64_t i = 0;
    while (i < vectors.end - vectors.begin && pixels[i].runs == 1 &&
           pixels[i].run[kLanes - 1] == 0 &&
           pixels[i].origin[0] == pixels[0].origin[0] + i * kLanes) {
      ++i;
    }
    return i;
  }

  HWY_NOINLINE void interleave_pointwise(IndexRange vectors) const {
    const uint8_t* const first = input_ + pixels_[vectors.begin].origin[0];
    const int64_t stride = row_stride();
    int32_t* destinations[kMaxNC / kLanes];
    for (int64_t v = vectors.begin; v < vectors.end; ++v) destinations[v] = b_.at(v, 0);
    for (int64_t word = 0; word < words_; ++word) {
      const Planes planes = planes_of(word);
      const uint8_t* from = first;
      for (int64_t v = vectors.begin; v < vectors.end;
           v += kChannelsInWord, from += kPixelsAtOnce) {
        const auto words = words_of_b(from, planes.data());
        for (int64_t i = 0; i < kChannelsInWord; ++i) {
          hn::Store(words[i], WordTag(), destinations[v + i] + word * stride);
        }
      }
    }
  }
#endif

  QuantConvShape shape_;
  const uint8_t* input_;
  uint8_t padding_;
  int64_t plane_;
  int64_t image_size_;
  int64_t first_channel_;
  int64_t words_;  // Of one tap.
  const PixelVector* pixels_;
  PackedB b_;
};

// `count` output pixels of one group, from `first` on, and room for their block of B.
struct PixelBlock {
  int64_t group;
  int64_t first;
  int64_t count;
  PackedB b;
  const PixelVector* pixels;

  int64_t vectors() const { return divide_up(count, kLanes); }
  void im2col(const Int8Conv& conv) const {
    Im2colPacker(conv, group, pixels, b).gather(vectors());
  }
};

// The loop over N. Calls body(PixelBlock) on some vectors, which are numbered through the pixels of
// each group in turn. next_nc(pixels left) says how many to take.
template <class NextNC, class Body>
void for_each_pixel_block(const Int8Conv& conv, IndexRange vectors, const PackedB& b,
                          const NextNC& next_nc, const Body& body) {
  const int64_t n = conv.shape.batch * conv.shape.output_plane();
  const int64_t group_vectors = divide_up(n, kLanes);
  PixelVector pixels[kMaxNC / kLanes];
  for (int64_t next = vectors.begin; next < vectors.end;) {
    const int64_t group = next / group_vectors;
    const int64_t first = next % group_vectors * kLanes;
    const int64_t left = std::min(n - first, (vectors.end - next) * kLanes);
    const int64_t count = std::min(left, next_nc(left));
    next += divide_up(count, kLanes);
    locate_pixels(conv.shape, first, count, pixels);
    body(PixelBlock{group, first, count, b, pixels});
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();

#endif
