#pragma once

#include <pinbell/pinbell.hpp>

#include <array>
#include <cstdint>
#include <optional>

namespace pinbell::validation {

// The bytes that a QP has transferred, by path.
struct PathBytes {
    static constexpr std::array names{"mapped", "copied", "assisted", "queued"};

    // Empty for a QP of another device.
    static std::optional<PathBytes> query(const QueuePair& qp);

    void add_difference(const PathBytes& before, const PathBytes& after);
    const char* get_dominant_path() const;
    bool has_module_bytes() const { return module_bytes != 0; }

    // Excludes queued bytes: small SENDs use the shared ring with or without the module.
    uint64_t get_non_module_bytes() const;

    std::array<uint64_t, names.size()> by_path{};
    uint64_t module_bytes = 0;
};

}  // namespace pinbell::validation
