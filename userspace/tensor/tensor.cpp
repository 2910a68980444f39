#include <pinbell/tensor/tensor.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <format>
#include <utility>

#include "tensor/errors.hpp"

namespace pinbell::tensor {
namespace {

static_assert(std::endian::native == std::endian::little, "both formats are little-endian");

constexpr uint64_t max_element_count = 1ULL << 56;

struct DTypeTraits {
    std::string_view name;
    unsigned bits;
};

/// Indexed by DType.
constexpr std::array<DTypeTraits, 23> dtype_table{{
    {"BOOL", 8},    {"U8", 8},          {"I8", 8},          {"U16", 16},    {"I16", 16},
    {"U32", 32},    {"I32", 32},        {"U64", 64},        {"I64", 64},    {"F16", 16},
    {"BF16", 16},   {"F32", 32},        {"F64", 64},        {"C64", 64},    {"F8_E4M3", 8},
    {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F8_E8M0", 8}, {"F6_E2M3", 6},
    {"F6_E3M2", 6}, {"F4", 4},          {"STRING", 0},
}};
static_assert(dtype_table.size() == std::to_underlying(DType::string) + 1);

bool is_row_major(const Spec& spec, const std::vector<int64_t>& strides) {
    int64_t expected = bits_of(spec.dtype) / 8;
    for (size_t axis = strides.size(); axis-- != 0;
         expected *= static_cast<int64_t>(spec.shape[axis])) {
        if (spec.shape[axis] != 1 && strides[axis] != expected) return false;
    }
    return true;
}

template <size_t width>
void copy_strided(std::byte* destination, const std::byte* source, int64_t stride, uint64_t count) {
    for (; count != 0; --count, destination += width, source += stride)
        std::memcpy(destination, source, width);
}

void copy_run(std::byte* destination, const std::byte* source, size_t width, int64_t stride,
              uint64_t count) {
    if (stride == static_cast<int64_t>(width))
        return static_cast<void>(std::memcpy(destination, source, count * width));
    constexpr std::array copy_by_width{copy_strided<1>, copy_strided<2>, copy_strided<4>,
                                       copy_strided<8>};
    copy_by_width[std::countr_zero(width)](destination, source, stride, count);
}

}  // namespace

std::string_view name_of(DType dtype) {
    return dtype_table.at(std::to_underlying(dtype)).name;
}

unsigned bits_of(DType dtype) {
    return dtype_table.at(std::to_underlying(dtype)).bits;
}

DType dtype_named(std::string_view name) {
    const auto* found = std::ranges::find(dtype_table, name, &DTypeTraits::name);
    if (found == dtype_table.end())
        throw_formatted("dtype {} is unknown; expected a safetensors dtype such as F32",
                        quote(name.substr(0, 40)));
    return static_cast<DType>(found - dtype_table.begin());
}

uint64_t Spec::count() const {
    if (shape.size() > max_rank)
        throw_formatted("shape has {} dimensions; the limit is {}", shape.size(), max_rank);
    uint64_t product = 1;
    for (const uint64_t length : shape) {
        if (length > max_element_count / product)
            throw_formatted("{} has too many elements; the limit is {}", text(), max_element_count);
        product *= std::max<uint64_t>(length, 1);
    }
    return std::ranges::count(shape, 0U) != 0 ? 0 : product;
}

uint64_t Spec::bytes() const {
    const uint64_t bits = count() * bits_of(dtype);
    if (bits % 8 != 0) throw_formatted("{} has {} bits; expected a multiple of 8", text(), bits);
    return bits / 8;
}

std::string Spec::text() const {
    std::string lengths;
    for (const uint64_t length : shape)
        lengths += std::format("{}{}", lengths.empty() ? "" : ", ", length);
    return std::format("{}[{}]", name_of(dtype), lengths);
}

Tensor::Tensor(Spec spec, std::span<const std::byte> data, Owner owner)
    : spec_(std::move(spec)), first_(data.data()), owner_(std::move(owner)) {
    if (spec_.dtype == DType::string)
        throw_formatted("dtype is STRING; expected strings instead of a byte span");
    if (data.size() != spec_.bytes())
        throw_formatted("data has {} bytes; expected {} for {}", data.size(), spec_.bytes(),
                        spec_.text());
}

Tensor::Tensor(Spec spec, const void* first, std::vector<int64_t> strides_bytes, Owner owner)
    : spec_(std::move(spec)),
      first_(static_cast<const std::byte*>(first)),
      owner_(std::move(owner)) {
    if (strides_bytes.size() != spec_.shape.size() || bits_of(spec_.dtype) < 8)
        throw_formatted(
            "strides_bytes has {} entries for {}; expected one per dimension, and a dtype of at "
            "least 8 bits",
            strides_bytes.size(), spec_.text());
    if (spec_.count() != 0 && !is_row_major(spec_, strides_bytes))
        strides_ = std::move(strides_bytes);
}

Tensor::Tensor(Shape shape, std::vector<std::string> strings)
    : spec_{DType::string, std::move(shape)} {
    if (strings.size() != spec_.count())
        throw_formatted("strings has {} entries; expected {} for {}", strings.size(), spec_.count(),
                        spec_.text());
    owner_ = std::make_shared<const std::vector<std::string>>(std::move(strings));
}

bool Tensor::is_tied_to(const Tensor& other) const {
    return first_ && first_ == other.first_ && spec_ == other.spec_ && strides_ == other.strides_;
}

std::span<const std::byte> Tensor::data() const {
    if (!is_contiguous() || spec_.dtype == DType::string)
        throw_formatted("tensor is a strided or string {}; data() requires contiguous bytes",
                        spec_.text());
    return {first_, spec_.bytes()};
}

const std::vector<std::string>& Tensor::strings() const {
    if (spec_.dtype != DType::string)
        throw_formatted("tensor is {}; strings() requires dtype STRING", spec_.text());
    return *static_cast<const std::vector<std::string>*>(owner_.get());
}

void Tensor::copy_to(std::span<std::byte> out, uint64_t offset) const {
    const size_t width = std::max(bits_of(spec_.dtype) / 8, 1U);
    if (offset > spec_.bytes() || out.size() > spec_.bytes() - offset ||
        (offset | out.size()) % width != 0)
        throw_formatted("{} bytes at offset {} are out of bounds or not element-aligned in {}",
                        out.size(), offset, spec_.text());
    if (out.empty()) return;
    if (is_contiguous())
        return static_cast<void>(std::memcpy(out.data(), first_ + offset, out.size()));

    const Shape& shape = spec_.shape;
    std::array<uint64_t, max_rank> indices{};
    const std::byte* source = first_;
    // Advances `indices` and `source` by `count` elements, with carry into the outer dimensions.
    const auto advance = [&](uint64_t count) {
        for (size_t axis = shape.size(); count != 0 && axis-- != 0;) {
            const uint64_t sum = indices[axis] + count;
            const uint64_t next = sum < shape[axis] ? sum : sum % shape[axis];
            source +=
                static_cast<int64_t>(next - std::exchange(indices[axis], next)) * strides_[axis];
            count = sum < shape[axis] ? 0 : sum / shape[axis];
        }
    };
    advance(offset / width);
    while (!out.empty()) {
        const uint64_t count =
            std::min<uint64_t>(out.size() / width, shape.back() - indices[shape.size() - 1]);
        copy_run(out.data(), source, width, strides_.back(), count);
        out = out.subspan(count * width);
        advance(count);
    }
}

}  // namespace pinbell::tensor
