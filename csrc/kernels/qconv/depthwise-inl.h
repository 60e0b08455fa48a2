// Direct int8 convolution with one channel in each group, on NCHW planes. The lanes of a vector are
// adjacent output pixels, and a word holds KR horizontally adjacent taps, so a 3x3 kernel takes
// three dot products with VNNI and six without. The words of each input row are made once, for all
// the kernel rows and filters that read it.
#if defined(FOOTHILL_KERNELS_QCONV_DEPTHWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_DEPTHWISE_INL_H_
#undef FOOTHILL_KERNELS_QCONV_DEPTHWISE_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_DEPTHWISE_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/common/shared_work.h"
#include "kernels/qconv/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// pshufb picks among 16 bytes, which here serve kShuffleLanes lanes. Up to AVX2 that is the whole
// vector. AVX-512 loads 64 bytes, and first moves each 128-bit block's bytes into that block.
inline constexpr int32_t kShuffleLanes = kLanes == 16 ? 4 : kLanes;
inline constexpr int64_t kShuffleReach = HWY_MIN(kByteLanes, 16);
inline constexpr int64_t kShuffleLoad = kLanes == 16 ? 64 : kShuffleReach;

HWY_INLINE Words shuffle_bytes(const int8_t* from, [[maybe_unused]] int32_t stride,
                               [[maybe_unused]] Words indices) {
#if HWY_TARGET == HWY_SCALAR
  return splat_word(*from);
#else
  if constexpr (kLanes < 16) {
    return hn::TableLookupBytes(hn::LoadDup128(SignedByteTag(), from), indices);
  }
  const WordTag d;
  const Words block = hn::ShiftRight<2>(hn::Iota(d, 0));
  const Words order = hn::Add(hn::Iota(d, 0), hn::Mul(block, splat_word(stride - 4)));
  const Words bytes = hn::BitCast(d, hn::LoadU(SignedByteTag(), from));
  return hn::TableLookupBytes(hn::TableLookupLanes(bytes, hn::IndicesFromVec(d, order)), indices);
#endif
}

// One thread's work. A job is up to kMaxRows output rows of one plane, a vector's width at a time.
class DepthwiseConv {
 public:
  // The bounds keep the buffer of words small: it holds every row that the kernel passes over.
  static bool can_run(const QuantConvShape& shape) {
    const auto compact = [](const ConvAxis& axis) {
      return axis.stride <= 4 && (axis.kernel - 1) * axis.dilation < 64;
    };
    return shape.channels == 1 && compact(shape.y) && compact(shape.x);
  }

  static int64_t words_per_group(const QuantConvShape& shape) {
    return shape.filters * filter_words(shape);
  }

  // A filter is its compensation, and then its rows, each padded with zeros to whole words.
  static void pack(const QuantConvShape& shape, const int8_t* weight, int32_t* packed,
                   const Threads& /*threads*/) {
    for (int64_t filter = 0; filter < shape.groups * shape.filters; ++filter) {
      *packed++ = compensation_of(weight, shape.taps());
      for (int64_t row = 0; row < shape.y.kernel; ++row, weight += shape.x.kernel) {
        for (int64_t tap = 0; tap < shape.x.kernel; tap += kKR) {
          *packed++ = word_of_a(weight + tap, 1, std::min(kKR, shape.x.kernel - tap));
        }
      }
    }
  }

  static void run(const Int8Conv& conv, const Threads& threads) {
    const QuantConvShape& shape = conv.shape;
    const int64_t height = shape.y.outputs();
    const int64_t rows = round_up(divide_up(height, divide_up(height, kMaxRows)), kRowsAtOnce);
    const int64_t jobs_in_plane = divide_up(height, rows);
    const int64_t jobs = shape.batch * shape.groups * jobs_in_plane;
    const int64_t grain =
        (1 << 18) / (rows * round_up(shape.x.outputs(), kLanes) * (shape.taps() + 8));
    const int64_t parts = threads.parts(jobs, grain);
    SharedWork work(jobs, parts);
    threads.run(parts, [&](int64_t part) HWY_ATTR {
      const DepthwiseConv worker(conv, rows);
      with_byte_reader(conv.input, shape, [&](const auto& read) HWY_ATTR {
        work.take(part, [&](int64_t job, int64_t end) HWY_ATTR {
          for (; job < end; ++job) {
            const int64_t top = job % jobs_in_plane * rows;
            worker.convolve_rows(read, job / jobs_in_plane, top, std::min(rows, height - top));
          }
        });
      });
    });
  }

 private:
  static constexpr int64_t kMaxRows = 32;
  static constexpr int64_t kRowsAtOnce = 4;  // To hide the latency of each sum.
  static constexpr int kValueBits = 32 / kKR;

  static int64_t filter_words(const QuantConvShape& shape) {
    return 1 + shape.y.kernel * divide_up(shape.x.kernel, kKR);
  }

  DepthwiseConv(const Int8Conv& conv, int64_t rows)
      : conv_(conv),
        height_(conv.shape.y.outputs()),
        width_(conv.shape.x.outputs()),
        row_words_(divide_up(conv.shape.x.kernel, kKR)),
        buffer_(scratch_words(input_rows(rows) * row_words_ * kLanes)) {
    for (int64_t word = 0; word < conv.shape.y.kernel * row_words_; ++word) {
      const int64_t row = word / row_words_ * conv.shape.y.dilation;
      offsets_.push_back((row * row_words_ + word % row_words_) * kLanes);
    }
  }

  int64_t input_rows(int64_t rows) const {
    const ConvAxis& y = conv_.shape.y;
    return (round_up(rows, kRowsAtOnce) - 1) * y.stride + (y.kernel - 1) * y.dilation + 1;
  }

  // The last vector of a row overlaps the one before.
  template <class Reader>
  HWY_NOINLINE void convolve_rows(const Reader read, int64_t plane, int64_t top,
                                  int64_t rows) const {
    const QuantConvShape& shape = conv_.shape;
    const int64_t first_filter = plane % shape.groups * shape.filters;
    const int64_t count = std::min(kLanes, width_);
    for (int64_t next = 0; next < width_; next += kLanes) {
      const int64_t left = std::min(next, width_ - count);
      for (int64_t word = 0; word < row_words_; ++word) {
        make_words(read, plane, top, left, input_rows(rows), word);
      }
      for (int64_t f = 0; f < shape.filters; ++f) {
        sum_taps(first_filter + f, rows, count,
                 conv_.output + ((plane * shape.filters + f) * height_ + top) * width_ + left);
      }
    }
  }

  // One word of the kernel's width, in `rows` input rows, for the outputs from (top, left) on.
  template <int kTaps = kKR, class Reader>
  HWY_INLINE void make_words(const Reader& read, int64_t plane, int64_t top, int64_t left,
                             int64_t rows, int64_t word) const {
    const ConvAxis y = conv_.shape.y;
    const ConvAxis x = conv_.shape.x;
    if constexpr (kTaps > 1) {
      if (x.kernel - word * kKR < kTaps) {
        return make_words<kTaps - 1>(read, plane, top, left, rows, word);
      }
    }
    const WordTag d;
    const auto join = [](const auto& value) FOOTHILL_INLINE_LAMBDA {
      Words all = value(0);
      HWY_UNROLL(4)
      for (int i = 1; i < kTaps; ++i)
        all = hn::Or(all, hn::ShiftLeftSame(value(i), i * kValueBits));
      return all;
    };
    const auto repeated = [&](uint8_t byte) FOOTHILL_INLINE_LAMBDA {
      return join([&](int) FOOTHILL_INLINE_LAMBDA { return splat_word(byte); });
    };
    const int64_t corner = left * x.stride - x.padding + word * kKR * x.dilation;
    const auto stride = static_cast<int32_t>(x.stride);
    const Words steps = hn::Mul(hn::Iota(d, 0), splat_word(stride));
    const Words inside = join([&](int i) FOOTHILL_INLINE_LAMBDA {
      const Words at = hn::Add(steps, splat_word(static_cast<int32_t>(corner + i * x.dilation)));
      return hn::IfThenElseZero(within(at, x), splat_word(0xFF));
    });
    // XOR with these adds 128 to the bytes that are inside, and makes padding of the others.
    const Words padding = repeated(conv_.padding_value);
    const Words in_row = hn::Xor(hn::AndNot(inside, padding), repeated(0x80));
    const Words outside = hn::Xor(padding, repeated(0x80));

    int32_t* HWY_RESTRICT to = buffer_.get() + word * kLanes;
    const int64_t pitch = row_words_ * kLanes;
    int64_t row = top * y.stride - y.padding;
    const int64_t end = row + rows;
    for (; row < std::min<int64_t>(end, 0); ++row, to += pitch) hn::Store(outside, d, to);
    int64_t at = (plane * y.size + row) * x.size + corner;
    const int64_t last = std::min(end, y.size);
    const auto copy_rows = [&](const auto& bytes) FOOTHILL_INLINE_LAMBDA {
      for (; row < last; ++row, to += pitch, at += x.size) {
        hn::Store(hn::Xor(hn::And(bytes(), inside), in_row), d, to);
      }
    };
    if (int64_t{kShuffleLanes - 1} * stride + (kTaps - 1) * x.dilation < kShuffleReach && at >= 0 &&
        at + (last - 1 - row) * x.size + kShuffleLoad <= conv_.shape.input_size()) {
      const Words lanes = hn::And(hn::Iota(d, 0), splat_word(kShuffleLanes - 1));
      const Words indices = join([&](int i) FOOTHILL_INLINE_LAMBDA {
        return hn::Add(hn::Mul(lanes, splat_word(stride)),
                       splat_word(static_cast<int32_t>(i * x.dilation)));
      });
      const int8_t* const input = conv_.input;
      copy_rows([&]()
                    FOOTHILL_INLINE_LAMBDA { return shuffle_bytes(input + at, stride, indices); });
    } else {
      copy_rows([&]() FOOTHILL_INLINE_LAMBDA {
        return join([&](int i) FOOTHILL_INLINE_LAMBDA { return read(at + i * x.dilation); });
      });
    }
    for (; row < end; ++row, to += pitch) hn::Store(outside, d, to);
  }

  HWY_INLINE void sum_taps(int64_t filter, int64_t rows, int64_t count,
                           Float16* HWY_RESTRICT to) const {
    const FloatTag d;
    const int64_t words = std::ssize(offsets_);
    const int64_t* offsets = offsets_.data();
    const int32_t* weights =
        static_cast<const int32_t*>(conv_.packed_weight) + filter * (1 + words);
    const Dequantizer dequantize(conv_, filter, *weights++);
    const int64_t step = conv_.shape.y.stride * row_words_ * kLanes;
    const int64_t width = width_;
    const int32_t* from = buffer_.get();
    for (int64_t top = 0; top < rows; top += kRowsAtOnce, from += kRowsAtOnce * step) {
      Words sums[kRowsAtOnce];
      HWY_UNROLL(4)
      for (Words& sum : sums) sum = hn::Zero(WordTag());
      for (int64_t word = 0; word < words; ++word) {
        const Words weight = splat_word(weights[word]);
        HWY_UNROLL(4)
        for (int64_t r = 0; r < kRowsAtOnce; ++r) {
          add_dot_product(sums[r], hn::Load(WordTag(), from + offsets[word] + r * step), weight);
        }
      }
      HWY_UNROLL(4)
      for (int64_t r = 0; r < kRowsAtOnce; ++r, to += width) {
        if (top + r == rows) break;
        const Floats result = dequantize(sums[r]);
        count == kLanes ? store(result, d, to) : store(result, d, to, count);
      }
    }
  }

  const Int8Conv& conv_;
  int64_t height_;
  int64_t width_;
  int64_t row_words_;                            // In a row of the kernel.
  hwy::AlignedFreeUniquePtr<int32_t[]> buffer_;  // [input rows][row_words_] vectors.
  std::vector<int64_t> offsets_;                 // Of each word of the kernel, in the buffer.
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();

#endif
