#include "chips/dtypes.h"

namespace foothill::chips {
namespace {

using namespace dtypes;

struct Names {
  Dtypes dtype;
  std::string_view pytorch;
  std::string_view vendor;
};

constexpr Names kNames[] = {
    {kBool, "bool", "DT_BOOL"},
    {kUInt8, "uint8", "DT_UINT8"},
    {kInt8, "int8", "DT_INT8"},
    {kInt16, "int16", "DT_INT16"},
    {kInt32, "int32", "DT_INT32"},
    {kInt64, "int64", "DT_INT64"},
    {kUInt16, "uint16", "DT_UINT16"},
    {kUInt32, "uint32", "DT_UINT32"},
    {kUInt64, "uint64", "DT_UINT64"},
    {kFloat4, "float4_e2m1fn_x2", "DT_FLOAT4_E2M1"},
    {kFloat8E5m2, "float8_e5m2", "DT_FLOAT8_E5M2"},
    {kFloat8E4m3, "float8_e4m3fn", "DT_FLOAT8_E4M3FN"},
    {kFloat8E8m0, "float8_e8m0fnu", "DT_FLOAT8_E8M0"},
    {kFloat16, "float16", "DT_FLOAT16"},
    {kBrainFloat16, "bfloat16", "DT_BFLOAT16"},
    {kFloat32, "float32", "DT_FLOAT"},
    {kFloat64, "float64", "DT_DOUBLE"},
    {kComplex32, "complex32", "DT_COMPLEX32"},
    {kComplex64, "complex64", "DT_COMPLEX64"},
    {kComplex128, "complex128", "DT_COMPLEX128"},
};

std::string join(Dtypes set, std::string_view Names::* spelling) {
  std::string text;
  for (const Names& names : kNames) {
    if ((set & names.dtype) == 0) continue;
    if (!text.empty()) text += ", ";
    text += names.*spelling;
  }
  return text;
}

}  // namespace

std::string dtype_names(Dtypes set) {
  return join(set, &Names::pytorch);
}

std::string vendor_dtype_names(Dtypes set) {
  return join(set, &Names::vendor);
}

}  // namespace foothill::chips
