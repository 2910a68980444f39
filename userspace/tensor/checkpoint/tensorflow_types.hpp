// The protobuf schema of TensorFlow's V1 checkpoint, and the dtypes that its reader supports.
#pragma once

#include <pinbell/tensor/tensor.hpp>

#include <algorithm>
#include <array>

namespace pinbell::tensor::tensorflow {

/// The field numbers of TensorFlow's .proto files, grouped by message.
namespace field_number {

constexpr uint32_t slices_meta = 1;  // SavedTensorSlices
constexpr uint32_t slices_data = 2;
constexpr uint32_t contents_tensor = 1;  // SavedTensorSliceMeta
constexpr uint32_t contents_versions = 2;
constexpr uint32_t versions_producer = 1;  // VersionDef
constexpr uint32_t meta_name = 1;          // SavedSliceMeta
constexpr uint32_t meta_shape = 2;
constexpr uint32_t meta_type = 3;
constexpr uint32_t meta_slice = 4;
constexpr uint32_t shape_dim = 2;  // TensorShapeProto
constexpr uint32_t dim_size = 1;
constexpr uint32_t slice_extent = 1;  // TensorSliceProto
constexpr uint32_t extent_start = 1;
constexpr uint32_t extent_length = 2;
constexpr uint32_t saved_name = 1;  // SavedSlice
constexpr uint32_t saved_slice = 2;
constexpr uint32_t saved_data = 3;

}  // namespace field_number

struct Type {
    DType dtype;
    uint32_t code;               // TensorFlow's DataType value
    uint32_t field;              // the TensorProto field that holds the values
    uint32_t max_element_bytes;  // TensorFlow's bound on the encoded size

    bool is_raw() const { return dtype == DType::f32 || dtype == DType::f64; }
};

constexpr std::array<Type, 9> types{{
    {DType::f32, 1, 5, 4},
    {DType::f64, 2, 6, 8},
    {DType::i32, 3, 7, 10},
    {DType::u8, 4, 7, 2},
    {DType::i16, 5, 7, 10},
    {DType::i8, 6, 7, 10},
    {DType::string, 7, 8, 2},
    {DType::i64, 9, 10, 10},
    {DType::boolean, 10, 11, 1},
}};

/// Returns the type whose `member` equals `value`, or null.
template <class Value>
const Type* find_type(Value Type::* member, Value value) {
    const auto* found = std::ranges::find(types, value, member);
    return found == types.end() ? nullptr : found;
}

/// Calls `visit` with a value of the C++ type of the integer or boolean `dtype`.
template <class Visit>
void visit_integer_type(DType dtype, Visit&& visit) {
    if (dtype == DType::i8) return visit(int8_t{});
    if (dtype == DType::i16) return visit(int16_t{});
    if (dtype == DType::i32) return visit(int32_t{});
    if (dtype == DType::i64) return visit(int64_t{});
    visit(uint8_t{});
}

}  // namespace pinbell::tensor::tensorflow
