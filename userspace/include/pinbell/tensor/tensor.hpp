// A typed, shaped view of memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace pinbell::tensor {

/// Every safetensors dtype, and strings, which only the TensorFlow format supports.
enum class DType : uint8_t {
    boolean,
    u8,
    i8,
    u16,
    i16,
    u32,
    i32,
    u64,
    i64,
    f16,
    bf16,
    f32,
    f64,
    c64,
    f8_e4m3,
    f8_e5m2,
    f8_e4m3fnuz,
    f8_e5m2fnuz,
    f8_e8m0,
    f6_e2m3,
    f6_e3m2,
    f4,
    string,
};

/// Convert to and from the safetensors name: "F32", "BF16", "F8_E4M3".
std::string_view name_of(DType dtype);
DType dtype_named(std::string_view name);
/// The bits per element; 0 for strings.
unsigned bits_of(DType dtype);

constexpr size_t max_rank = 64;

/// Empty for a scalar.
using Shape = std::vector<uint64_t>;

struct Spec {
    DType dtype;
    Shape shape;

    /// The element count and the size in bytes. They throw std::invalid_argument if the shape
    /// exceeds a limit; bytes() also if the size is not a multiple of 8 bits.
    uint64_t count() const;
    uint64_t bytes() const;
    /// Formats the spec, as in "F32[2, 3]".
    std::string text() const;
    bool operator==(const Spec&) const = default;
};

/// A non-owning view of memory, which `owner` may keep alive. Copying a Tensor copies no data.
class Tensor {
public:
    using Owner = std::shared_ptr<const void>;

    /// Row-major. Throws std::invalid_argument unless data.size() equals spec.bytes().
    Tensor(Spec spec, std::span<const std::byte> data, Owner owner = {});
    /// Any layout: `first` addresses element 0, and `strides_bytes` has one stride per dimension.
    Tensor(Spec spec, const void* first, std::vector<int64_t> strides_bytes, Owner owner = {});
    Tensor(Shape shape, std::vector<std::string> strings);

    const Spec& spec() const { return spec_; }
    const Owner& owner() const { return owner_; }
    bool is_contiguous() const { return strides_.empty(); }
    /// Whether both have the same address, spec and strides, as tied weights do.
    bool is_tied_to(const Tensor& other) const;
    const std::byte* first() const { return first_; }

    /// data() throws unless the tensor is contiguous and numeric; strings() unless it holds
    /// strings.
    std::span<const std::byte> data() const;
    const std::vector<std::string>& strings() const;

    template <class Element>
    std::span<const Element> as() const {
        return {reinterpret_cast<const Element*>(first_), data().size() / sizeof(Element)};
    }

    /// Copies complete elements in row-major order, starting at the byte offset `offset`.
    void copy_to(std::span<std::byte> out, uint64_t offset = 0) const;

private:
    Spec spec_;
    const std::byte* first_ = nullptr;
    std::vector<int64_t> strides_;
    Owner owner_;
};

/// A row-major destination buffer. It need not be registered.
struct Target {
    Spec spec;
    void* data;
};

using Specs = std::map<std::string, Spec>;
using Tensors = std::map<std::string, Tensor>;
using Targets = std::map<std::string, Target>;

}  // namespace pinbell::tensor
#pragma GCC visibility pop
