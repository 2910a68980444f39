// Argument checks that checkpoints and slices share, and the error functions of os/ that they use.
#pragma once

#include <string>

#include "os/error.hpp"
#include "os/text.hpp"

namespace pinbell::tensor {

using os::check_syscall;
using os::quote;
using os::throw_formatted;

/// Returns the entry `name` of the map `tensors`, or throws std::invalid_argument.
template <class Map>
const auto& find_tensor(const Map& tensors, const std::string& name) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) throw_formatted("there is no tensor {}", quote(name));
    return found->second;
}

/// Names and metadata must be UTF-8, since they are serialized as JSON.
inline void check_utf8(const std::string& text) {
    if (!os::is_valid_utf8(text)) throw_formatted("'{}' is not UTF-8", os::escape_to_ascii(text));
}

}  // namespace pinbell::tensor
