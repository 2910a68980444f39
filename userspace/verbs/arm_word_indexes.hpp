// Allocates the index at which each link holds a CQ's link::ArmWord.
#pragma once

#include <algorithm>
#include <array>
#include <mutex>

#include "link/arm_word.hpp"

namespace pinbell::verbs {

class ArmWordIndexes {
public:
    /// Returns the lowest free index, which keeps few pages resident, or 0 if none is free.
    uint32_t allocate_index() {
        const std::lock_guard guard(lock_);
        const auto entry = std::find(is_allocated_.begin() + 1, is_allocated_.end(), false);
        if (entry == is_allocated_.end()) return 0;
        *entry = true;
        return entry - is_allocated_.begin();
    }

    void free_index(uint32_t index) {
        const std::lock_guard guard(lock_);
        is_allocated_[index] = false;
    }

private:
    std::mutex lock_;
    std::array<bool, link::arm_word_count> is_allocated_{};
};

}  // namespace pinbell::verbs
