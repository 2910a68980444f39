// A hash that is equal in every process. std::hash may differ between library versions.
#pragma once

#include <cstdint>

namespace pinbell::os {

/// FNV-1a.
template <class Bytes>
constexpr uint64_t compute_stable_hash(const Bytes& bytes) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const auto byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
    return hash;
}

}  // namespace pinbell::os
