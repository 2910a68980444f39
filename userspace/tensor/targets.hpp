// Validation of the destination buffers of load_into() and fetch_into().
#pragma once

#include <pinbell/tensor/tensor.hpp>

#include <set>

#include "tensor/errors.hpp"

namespace pinbell::tensor {

inline void check_target(const std::string& name, const Target& target, const Spec& spec) {
    if (spec.dtype == DType::string)
        throw_formatted("tensor {} has dtype STRING, which cannot be read into a target",
                        quote(name));
    if (target.spec != spec)
        throw_formatted("tensor {} is {}, but its target is {}", quote(name), spec.text(),
                        target.spec.text());
    if (!target.data && spec.bytes() != 0)
        throw_formatted("the target of tensor {} has a null data pointer", quote(name));
}

/// Checks each target against `get_spec(name)`, and calls `fill(name, destination)`. Tied targets
/// are filled once, from the first name.
template <class GetSpec, class Fill>
void for_each_target(const Targets& targets, GetSpec&& get_spec, Fill&& fill) {
    std::set<std::pair<void*, uint64_t>> filled;
    for (const auto& [name, target] : targets) {
        check_target(name, target, get_spec(name));
        if (filled.emplace(target.data, target.spec.bytes()).second)
            fill(name, static_cast<std::byte*>(target.data));
    }
}

}  // namespace pinbell::tensor
