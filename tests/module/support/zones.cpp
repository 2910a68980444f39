#include "module/support/zones.h"

#include <algorithm>

namespace {

constexpr std::size_t margin_bytes = 100;

}  // namespace

// The writable zone holds one whole huge page.
ProtectionZones::ProtectionZones()
    : memory_(make_transparent_huge_memory(3 * page_table_span_bytes, secret_byte)) {
    std::ranges::fill(get_read_only_zone(), read_only_byte);
    std::ranges::fill(get_writable_zone(), writable_byte);
}

std::span<char> ProtectionZones::get_read_only_zone() const {
    return {memory_.data() + page_table_span_bytes - 16 * page_bytes + margin_bytes,
            12 * page_bytes};
}

std::span<char> ProtectionZones::get_writable_zone() const {
    return {get_read_only_zone().data() + get_read_only_zone().size() + margin_bytes,
            page_table_span_bytes + 8 * page_bytes};
}

void ProtectionZones::expect_intact() const {
    CHECK_EQ(std::ranges::count(get_read_only_zone(), read_only_byte), get_read_only_zone().size());
    CHECK_EQ(memory_.count(secret_byte),
             memory_.size() - get_read_only_zone().size() - get_writable_zone().size());
}
