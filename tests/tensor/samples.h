// Tensors with known contents.
#pragma once

#include <pinbell/tensor.hpp>

#include <algorithm>
#include <random>

namespace samples {

using namespace pinbell::tensor;

template <class Element>
Tensor make_tensor(Spec spec, std::vector<Element> values) {
    const auto owner = std::make_shared<std::vector<Element>>(std::move(values));
    return {std::move(spec), std::as_bytes(std::span(*owner)), owner};
}

inline Tensor make_random(const Spec& spec, unsigned seed = 1) {
    std::vector<uint8_t> bytes(spec.bytes());
    std::minstd_rand engine(seed);
    for (uint8_t& byte : bytes) byte = spec.dtype == DType::boolean ? engine() % 2 : engine() >> 8;
    return make_tensor(spec, std::move(bytes));
}

inline Tensor make_filled(Shape shape, int32_t value) {
    Spec spec{DType::i32, std::move(shape)};
    return make_tensor(spec, std::vector(spec.count(), value));
}

inline std::vector<std::byte> copy_bytes(const Tensor& tensor) {
    std::vector<std::byte> bytes(tensor.spec().bytes());
    tensor.copy_to(bytes);
    return bytes;
}

inline bool is_equal(const Tensor& left, const Tensor& right) {
    if (left.spec() != right.spec()) return false;
    return left.spec().dtype == DType::string ? left.strings() == right.strings()
                                              : copy_bytes(left) == copy_bytes(right);
}

inline bool is_equal(const Tensors& left, const Tensors& right) {
    return std::ranges::equal(left, right, [](const auto& one, const auto& other) {
        return one.first == other.first && is_equal(one.second, other.second);
    });
}

// Returns the message of the exception that `action` throws, or "" if it returns.
template <class Exception = std::invalid_argument, class Action>
std::string get_error_message(Action&& action) {
    try {
        action();
        return "";
    } catch (const Exception& error) {
        return error.what();
    }
}

template <class Exception = std::invalid_argument, class Action>
bool throws_with(std::string_view substring, Action&& action) {
    return get_error_message<Exception>(action).find(substring) != std::string::npos;
}

}  // namespace samples
