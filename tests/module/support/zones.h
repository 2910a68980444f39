// Memory that detects reads and writes outside the granted ranges.
#pragma once

#include <span>

#include "module/support/memory.h"

// Secret bytes, which are never pinned, surround both zones and share pages with them.
class ProtectionZones {
public:
    static constexpr char secret_byte = 'S';
    static constexpr char read_only_byte = 'R';  // pinned only read-only
    static constexpr char writable_byte = 'w';   // also the only value stored

    ProtectionZones();

    [[nodiscard]] std::span<char> get_read_only_zone() const;
    [[nodiscard]] std::span<char> get_writable_zone() const;
    void expect_intact() const;

private:
    Mapping memory_;
};
